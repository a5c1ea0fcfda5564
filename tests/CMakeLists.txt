find_package(GTest CONFIG REQUIRED)
find_package(rapidcheck CONFIG REQUIRED)
include(GoogleTest)

# The work is in the library and the harness, and unoptimised tests build in half the time.
add_compile_options(-O0)

file(GLOB sources CONFIGURE_DEPENDS support/*.cpp)
add_library(graft_test_support STATIC ${sources})
target_link_libraries(graft_test_support
    PUBLIC graft_harness graft_highway GTest::gtest GTest::gmock rapidcheck)

file(GLOB sources CONFIGURE_DEPENDS *_test.cpp emulated/*_test.cpp)
add_executable(graft_tests ${sources})
target_link_libraries(graft_tests PRIVATE graft graft_test_support)
target_compile_definitions(graft_tests PRIVATE GRAFT_WORKLOADS="${PROJECT_BINARY_DIR}/workloads")
add_dependencies(graft_tests graft_workloads)

# Built from the library's own objects, so that tests can reach what libgraft.so hides.
file(GLOB sources CONFIGURE_DEPENDS internal/*_test.cpp)
add_executable(graft_internal_tests ${sources})
target_link_libraries(graft_internal_tests PRIVATE graft_api graft_backends graft_test_support)
target_compile_options(graft_internal_tests PRIVATE -fno-sanitize=enum)

add_subdirectory(core)

# Apart from the others, since ThreadSanitizer builds only these and the core's.
file(GLOB sources CONFIGURE_DEPENDS threads/*_test.cpp)
add_executable(graft_thread_tests ${sources})
target_link_libraries(graft_thread_tests PRIVATE graft graft_test_support)

gtest_discover_tests(graft_tests DISCOVERY_MODE PRE_TEST PROPERTIES LABELS unit)
gtest_discover_tests(graft_internal_tests DISCOVERY_MODE PRE_TEST PROPERTIES LABELS unit)
gtest_discover_tests(graft_thread_tests DISCOVERY_MODE PRE_TEST PROPERTIES LABELS unit
    TEST_FILTER -Threadpool.*)

# The same libgraft.so in front of oneDNN's threadpool build, with each kind of stream.
function(add_threadpool_test name program stream preload)
    add_test(NAME threadpool/${name} COMMAND ${program} --gtest_brief=1)
    set_tests_properties(threadpool/${name} PROPERTIES ENVIRONMENT
        "GRAFT_TEST_STREAM=${stream};GRAFT_TEST_GRAPHS=30;LD_PRELOAD=${preload}")
endfunction()
set(both $<TARGET_FILE:graft>:${GRAFT_THREADPOOL_DNNL})
foreach(stream tbb plain asynchronous)
    add_threadpool_test(${stream} graft_tests ${stream} ${both})
endforeach()
add_threadpool_test(threads graft_thread_tests tbb ${both})
add_threadpool_test(internal graft_internal_tests tbb ${GRAFT_THREADPOOL_DNNL})

add_library(unusable_libdnnl SHARED unusable/libdnnl.c)
target_link_libraries(unusable_libdnnl PRIVATE graft_headers)
set_target_properties(unusable_libdnnl PROPERTIES OUTPUT_NAME dnnl SOVERSION 3
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_executable(on_unusable_libdnnl unusable/program.c)
target_link_libraries(on_unusable_libdnnl PRIVATE graft)

# Built only so that it keeps compiling, and is linted.
add_library(graft_fuzz_target OBJECT fuzz/graph_reader.cpp)
target_link_libraries(graft_fuzz_target PRIVATE graft_graph)

find_package(Python3 REQUIRED COMPONENTS Interpreter)
add_test(NAME command
    COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/cli/test_cli.py ${PROJECT_BINARY_DIR})
add_test(NAME structure COMMAND Python3::Interpreter
    ${CMAKE_CURRENT_SOURCE_DIR}/structure/test_structure.py ${PROJECT_BINARY_DIR} ${CMAKE_NM} ${CMAKE_READELF})
add_test(NAME install COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install/run.sh
    ${PROJECT_BINARY_DIR} ${CMAKE_COMMAND} ${CMAKE_CXX_COMPILER})
add_test(NAME exports COMMAND bash -c
    "'${CMAKE_NM}' -D --defined-only -j '$<TARGET_FILE:graft>' | LC_ALL=C sort | diff - '${CMAKE_CURRENT_SOURCE_DIR}/exports.txt'")
