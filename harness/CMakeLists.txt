# Writing graphs and evaluating them in float64, which needs no libdnnl.
file(GLOB reference_sources CONFIGURE_DEPENDS array.cpp builder.cpp reference*.cpp)
add_library(graft_reference STATIC ${reference_sources})
target_link_libraries(graft_reference PUBLIC graft_graph PRIVATE OpenMP::OpenMP_CXX)

# A client of the public Graph API, shared by the tests and the benchmarks. It does not link Graft,
# so a program built on it runs on stock unless Graft is linked too, or preloaded.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(REMOVE_ITEM sources ${reference_sources})
add_library(graft_harness STATIC ${sources})
target_link_libraries(graft_harness PUBLIC graft_reference DNNL::dnnl OpenMP::OpenMP_CXX TBB::tbb
    nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
target_compile_definitions(graft_harness PRIVATE 
    GRAFT_LIBRARY_FOLDER="${libraries_from_programs}"
    GRAFT_LIBRARY_NAME="$<TARGET_SONAME_FILE_NAME:graft>")
