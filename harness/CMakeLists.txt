# Writing graphs, filling their tensors and evaluating them in float64, which needs no libdnnl.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
set(api_clients runner.cpp streams.cpp to_api.cpp)
list(TRANSFORM api_clients PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
list(REMOVE_ITEM sources ${api_clients})
add_library(graft_reference STATIC ${sources})
target_link_libraries(graft_reference
    PUBLIC graft_graph nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS} PRIVATE OpenMP::OpenMP_CXX)
target_compile_definitions(graft_reference PRIVATE
    GRAFT_LIBRARY_FOLDER="${libraries_from_programs}"
    GRAFT_LIBRARY_NAME="libgraft.so.${PROJECT_VERSION_MAJOR}")
if(GRAFT_CORE_ONLY)
    return()
endif()

# A client of the public Graph API, shared by the tests and the benchmarks. It does not link Graft,
# so a program built on it runs on stock unless Graft is linked too, or preloaded.
add_library(graft_harness STATIC ${api_clients})
target_link_libraries(graft_harness PUBLIC graft_reference DNNL::dnnl OpenMP::OpenMP_CXX TBB::tbb)
