# The core alone, on threads and memory of the tests' own.
add_executable(graft_core_tests core_test.cpp)
target_link_libraries(graft_core_tests PRIVATE graft_core graft_reference GTest::gmock_main)
target_compile_definitions(graft_core_tests PRIVATE GRAFT_WORKLOADS="${PROJECT_BINARY_DIR}/workloads")
add_dependencies(graft_core_tests graft_workloads)
include(GoogleTest)
gtest_discover_tests(graft_core_tests DISCOVERY_MODE PRE_TEST PROPERTIES LABELS unit)
