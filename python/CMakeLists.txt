# The wheel holds libgraft.so, and takes oneDNN, TBB and Highway from its environment.
cmake_minimum_required(VERSION 3.25)
project(graft_torch LANGUAGES C CXX)

set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
cmake_path(GET Python_EXECUTABLE PARENT_PATH programs)
list(APPEND CMAKE_PREFIX_PATH ${programs}/.. $ENV{CONDA_PREFIX})
add_subdirectory(.. graft EXCLUDE_FROM_ALL)

find_package(dnnl CONFIG REQUIRED)
find_package(nanobind CONFIG REQUIRED)
nanobind_add_module(_native NOMINSIZE native.cpp ../harness/to_api.cpp)
target_compile_features(_native PRIVATE cxx_std_20)
set(GRAFT_LIBRARY "" CACHE FILEPATH "A libgraft.so.0 of these sources, which saves building one")
if(GRAFT_LIBRARY)
    file(REAL_PATH ${GRAFT_LIBRARY} library)
    target_link_libraries(_native PRIVATE -Wl,--no-as-needed ${library} DNNL::dnnl graft_graph)
else()
    set(library $<TARGET_FILE:graft>)
    target_link_libraries(_native PRIVATE graft::graft graft_graph)
endif()

# The environment's libraries are three folders above site-packages/graft.
set_target_properties(_native graft PROPERTIES
    INSTALL_RPATH "$ORIGIN;$ORIGIN/../../.." BUILD_WITH_INSTALL_RPATH ON)
install(TARGETS _native LIBRARY DESTINATION graft COMPONENT python)
install(FILES ${library} RENAME $<TARGET_SONAME_FILE_NAME:graft> DESTINATION graft
    COMPONENT python)
