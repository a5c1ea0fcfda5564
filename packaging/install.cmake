# The library, its headers, and what find_package and pkg-config read.
include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/graft)

install(TARGETS graft EXPORT graft_targets)
install(DIRECTORY include/graft TYPE INCLUDE)
install(EXPORT graft_targets NAMESPACE graft:: FILE graft-targets.cmake DESTINATION ${package_folder})

get_target_property(dnnl_library DNNL::dnnl LOCATION)
cmake_path(GET dnnl_library PARENT_PATH dnnl_libdir)
get_target_property(dnnl_includedir DNNL::dnnl INTERFACE_INCLUDE_DIRECTORIES)
list(GET dnnl_includedir 0 dnnl_includedir)
file(RELATIVE_PATH headers_from_libraries ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})

configure_file(packaging/graft-config.cmake.in graft-config.cmake @ONLY)
configure_file(packaging/graft.pc.in graft.pc @ONLY)
# Any later release serves a program that was written for an earlier one.
write_basic_package_version_file(graft-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/graft-config.cmake ${PROJECT_BINARY_DIR}/graft-config-version.cmake
    DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/graft.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
