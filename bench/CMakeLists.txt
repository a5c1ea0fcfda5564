add_library(graft_limits STATIC limits.cpp)
target_link_libraries(graft_limits PRIVATE graft_core OpenMP::OpenMP_CXX)
set_target_properties(graft_limits PROPERTIES UNITY_BUILD OFF)

if(NOT GRAFT_CORE_ONLY)
    add_library(graft_benchmarks STATIC
        measure.cpp products.cpp report.cpp serving.cpp share.cpp table.cpp targets.cpp)
    target_link_libraries(graft_benchmarks PUBLIC graft_harness graft_limits PRIVATE graft_core)
endif()

if(GRAFT_BUILD_TOOLS)
    find_package(Python3 REQUIRED COMPONENTS Interpreter)
    set(workloads ${PROJECT_BINARY_DIR}/workloads)
    add_custom_command(OUTPUT ${workloads}/targets.tsv
        COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/workloads/make.py ${workloads}
        COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/workloads/targets.tsv ${workloads}
        DEPENDS workloads/make.py workloads/layers.py workloads/targets.tsv
        COMMENT "Writing the workloads")
    add_custom_target(graft_workloads ALL DEPENDS ${workloads}/targets.tsv)
endif()
