add_library(graft_benchmarks STATIC
    limits.cpp measure.cpp products.cpp report.cpp serving.cpp share.cpp table.cpp
    targets.cpp)
target_link_libraries(graft_benchmarks PUBLIC graft_harness PRIVATE graft_core)
set_source_files_properties(limits.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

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
