# For a module that holds the core, and has to load into any program on any Linux. Its C++ runtime is
# linked in, and it exports only what the exports.map beside its sources names.
function(make_portable target)
    set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
    if(architecture STREQUAL x86)
        target_sources(${target} PRIVATE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/x86_targets.cpp)
    endif()
    target_link_libraries(${target} PRIVATE graft_core)
    target_link_options(${target} PRIVATE -static-libstdc++ -static-libgcc
        LINKER:--version-script=${exports} LINKER:--no-undefined LINKER:--as-needed)
    set_target_properties(${target} PROPERTIES LINK_DEPENDS ${exports} BUILD_WITH_INSTALL_RPATH ON)
endfunction()
