add_library(graft_commands OBJECT check.cpp info.cpp main.cpp ops.cpp verdict.cpp)
target_link_libraries(graft_commands PUBLIC graft_core graft_limits graft_reference CLI11::CLI11)
target_compile_definitions(graft_commands PUBLIC GRAFT_VERSION="${PROJECT_VERSION}")

# Without a libdnnl this is the command. With one it is built only to be tested.
if(GRAFT_CORE_ONLY OR GRAFT_BUILD_TOOLS)
    add_executable(graft_core_cli core_only.cpp)
    target_link_libraries(graft_core_cli PRIVATE graft_commands OpenMP::OpenMP_CXX)
endif()
if(GRAFT_CORE_ONLY)
    set_target_properties(graft_core_cli PROPERTIES OUTPUT_NAME graft)
    install(TARGETS graft_core_cli)
    return()
endif()

file(GLOB sources CONFIGURE_DEPENDS bench.cpp ex*.cpp with_graph_api.cpp)
add_executable(graft_cli ${sources})
target_link_libraries(graft_cli PRIVATE graft_commands graft_backends graft_benchmarks)
set_target_properties(graft_cli PROPERTIES
    OUTPUT_NAME graft INSTALL_RPATH $ORIGIN/${libraries_from_programs} BUILD_WITH_INSTALL_RPATH ON)
add_dependencies(graft_cli graft)
install(TARGETS graft_cli)

# Shorthands in the build folder.
function(add_shorthand name)
    list(JOIN ARGN " " words)
    file(GENERATE OUTPUT ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${name}
        CONTENT "#!/bin/sh\nexec '$<TARGET_FILE:graft_cli>' ${words} \"$@\"\n"
        FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE WORLD_READ WORLD_EXECUTE)
    add_custom_target(${name} DEPENDS graft_cli graft_workloads)
endfunction()
if(GRAFT_BUILD_TOOLS)
    add_shorthand(graft_bench bench --workloads '${PROJECT_BINARY_DIR}/workloads')
    add_shorthand(graft_corpus check)
endif()
