find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

add_library(graft_test_support STATIC  support/checks.cpp)
target_link_libraries(graft_test_support PUBLIC graft_harness GTest::gtest GTest::gmock)

# Built from the library's own objects, so that tests can reach what libgraft.so hides.
file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(graft_tests ${sources} support/every_way.cpp)
target_link_libraries(graft_tests PRIVATE graft_core graft_test_support GTest::gtest_main)
gtest_discover_tests(graft_tests DISCOVERY_MODE PRE_TEST)

# The same libgraft.so in front of oneDNN's threadpool build, which ./dev test installs.
set(GRAFT_THREADPOOL_DNNL ${PROJECT_SOURCE_DIR}/.conda/threadpool/lib/libdnnl.so.3
    CACHE FILEPATH "A libdnnl built for the threadpool runtime")
add_executable(graft_threadpool_tests threadpool/threadpool_test.cpp)
target_link_libraries(graft_threadpool_tests PRIVATE graft graft_test_support GTest::gtest_main)
add_test(NAME threadpool COMMAND graft_threadpool_tests)
set_tests_properties(threadpool PROPERTIES
    ENVIRONMENT "LD_PRELOAD=$<TARGET_FILE:graft>:${GRAFT_THREADPOOL_DNNL}")

add_executable(graft_corpus corpus/corpus.cpp)
target_link_libraries(graft_corpus PRIVATE graft_harness)
add_dependencies(graft_corpus graft)

add_test(NAME preload COMMAND graft_bench tiny/ --rounds 1 --seconds 0.01)
add_test(NAME exports COMMAND bash -c
    "'${CMAKE_NM}' -D --defined-only -j '$<TARGET_FILE:graft>' | LC_ALL=C sort | diff - '${CMAKE_CURRENT_SOURCE_DIR}/exports.txt'")
