# A project of a user's. With GRAFT_GIT_URL it fetches Graft, and otherwise it finds an installed one.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

if(GRAFT_GIT_URL)
    include(FetchContent)
    FetchContent_Declare(graft GIT_REPOSITORY ${GRAFT_GIT_URL} GIT_TAG main)
    FetchContent_MakeAvailable(graft)
else()
    find_package(graft 0.1 REQUIRED)
endif()
find_package(dnnl CONFIG REQUIRED)

add_executable(whole_graph ../../examples/whole_graph.cpp)
target_compile_features(whole_graph PRIVATE cxx_std_20)
# The wrong order and --as-needed, both of which the target has to overcome.
target_link_libraries(whole_graph PRIVATE DNNL::dnnl graft::graft)
target_link_options(whole_graph BEFORE PRIVATE LINKER:--as-needed)
