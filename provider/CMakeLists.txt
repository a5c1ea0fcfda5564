# The execution provider for ONNX Runtime. It links neither that nor a threading runtime.
file(GLOB_RECURSE provider_sources CONFIGURE_DEPENDS *.cpp)
add_library(graft_onnx MODULE ${provider_sources})
make_portable(graft_onnx)
group_by_folder(graft_onnx ${provider_sources})
target_include_directories(graft_onnx SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
target_compile_definitions(graft_onnx PRIVATE GRAFT_VERSION="${PROJECT_VERSION}")
target_link_libraries(graft_onnx PRIVATE nlohmann_json::nlohmann_json)
# The caches of the process outlive every session.
target_link_options(graft_onnx PRIVATE LINKER:-z,nodelete)
install(TARGETS graft_onnx LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
