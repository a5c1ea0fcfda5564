find_package(CLI11 CONFIG REQUIRED)
find_package(Python3 REQUIRED COMPONENTS Interpreter)

set(workloads ${PROJECT_BINARY_DIR}/workloads)
add_custom_command(OUTPUT ${workloads}/targets.tsv
    COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/workloads/make.py ${workloads}
    COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/workloads/targets.tsv ${workloads}
    DEPENDS workloads/make.py workloads/targets.tsv
    COMMENT "Writing the workloads")

add_custom_target(graft_workloads DEPENDS ${workloads}/targets.tsv)

add_executable(graft_bench main.cpp measure.cpp report.cpp limits.cpp serving.cpp)
target_link_libraries(graft_bench PRIVATE
    graft_harness graft_highway CLI11::CLI11 nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
target_compile_definitions(graft_bench PRIVATE GRAFT_WORKLOADS="${workloads}")
add_dependencies(graft_bench graft graft_workloads)
