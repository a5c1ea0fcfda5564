find_package(CLI11 CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(graft_cli ${sources})
target_link_libraries(graft_cli PRIVATE graft_backends graft_benchmarks CLI11::CLI11)
target_compile_definitions(graft_cli PRIVATE GRAFT_VERSION="${PROJECT_VERSION}")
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
