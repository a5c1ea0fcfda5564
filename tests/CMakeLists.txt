find_package(GTest CONFIG REQUIRED)
find_package(rapidcheck CONFIG REQUIRED)
include(GoogleTest)

file(GLOB sources CONFIGURE_DEPENDS support/*.cpp)
add_library(graft_test_support STATIC ${sources})
target_link_libraries(graft_test_support
    PUBLIC graft_harness graft_highway GTest::gtest GTest::gmock rapidcheck)

file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(graft_tests ${sources})
target_link_libraries(graft_tests PRIVATE graft graft_test_support)
target_compile_definitions(graft_tests PRIVATE GRAFT_WORKLOADS="${PROJECT_BINARY_DIR}/workloads")
add_dependencies(graft_tests graft_workloads)

# Built from the library's own objects, so that tests can reach what libgraft.so hides.
file(GLOB sources CONFIGURE_DEPENDS internal/*_test.cpp)
add_executable(graft_internal_tests ${sources})
target_link_libraries(graft_internal_tests PRIVATE graft_api graft_core graft_test_support)

gtest_discover_tests(graft_tests DISCOVERY_MODE PRE_TEST)
gtest_discover_tests(graft_internal_tests DISCOVERY_MODE PRE_TEST)

# The same libgraft.so in front of oneDNN's threadpool build, with each kind of stream.
foreach(stream tbb plain asynchronous)
    add_test(NAME threadpool/${stream} COMMAND graft_tests --gtest_brief=1)
    set_tests_properties(threadpool/${stream} PROPERTIES ENVIRONMENT
        "GRAFT_TEST_STREAM=${stream};GRAFT_TEST_GRAPHS=30;LD_PRELOAD=$<TARGET_FILE:graft>:${GRAFT_THREADPOOL_DNNL}")
endforeach()
add_test(NAME threadpool/internal COMMAND graft_internal_tests --gtest_brief=1)
set_tests_properties(threadpool/internal PROPERTIES ENVIRONMENT
    "GRAFT_TEST_STREAM=tbb;LD_PRELOAD=${GRAFT_THREADPOOL_DNNL}")

add_executable(graft_corpus corpus/corpus.cpp)
target_link_libraries(graft_corpus PRIVATE graft_harness)
add_dependencies(graft_corpus graft)

add_test(NAME preload COMMAND graft_bench tiny/ --rounds 1 --seconds 0.01)
add_test(NAME exports COMMAND bash -c
    "'${CMAKE_NM}' -D --defined-only -j '$<TARGET_FILE:graft>' | LC_ALL=C sort | diff - '${CMAKE_CURRENT_SOURCE_DIR}/exports.txt'")
