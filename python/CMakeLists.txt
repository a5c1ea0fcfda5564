# The package's libraries, one for each framework. Each holds the core.
cmake_minimum_required(VERSION 3.25)
project(graft_torch LANGUAGES NONE)

set(GRAFT_PYTHON_LIBRARY "" CACHE FILEPATH
    "A libgraft_python.so of these sources, which saves building one")
set(GRAFT_ONNX_LIBRARY "" CACHE FILEPATH "A libgraft_onnx.so to go with it")
if(GRAFT_PYTHON_LIBRARY)
    install(FILES ${GRAFT_PYTHON_LIBRARY} ${GRAFT_ONNX_LIBRARY} DESTINATION graft COMPONENT python)
    return()
endif()

enable_language(C CXX)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
cmake_path(GET Python_EXECUTABLE PARENT_PATH programs)
list(APPEND CMAKE_PREFIX_PATH ${programs}/.. $ENV{CONDA_PREFIX})

# All that is missing goes into one message.
find_package(dnnl 3.13 CONFIG QUIET)
find_package(hwy 1.4 CONFIG QUIET)
find_package(nlohmann_json CONFIG QUIET)
find_package(OpenMP QUIET COMPONENTS CXX)
find_path(BOOST_INCLUDE_DIR boost/compat/function_ref.hpp)
set(missing "")
macro(note_unless found description)
    if(NOT ${found})
        string(APPEND missing "\n  ${description}")
    endif()
endmacro()
note_unless(dnnl_FOUND "oneDNN 3.13 or later, for its headers (onednn)")
note_unless(hwy_FOUND "Highway 1.4 or later (libhwy)")
note_unless(nlohmann_json_FOUND "JSON for Modern C++ (nlohmann_json)")
note_unless(BOOST_INCLUDE_DIR "Boost's headers, 1.86 or later (libboost-headers)")
note_unless(OpenMP_CXX_FOUND "a C++20 compiler with OpenMP (gxx)")
if(missing)
    message(FATAL_ERROR "Building Graft from source needs these, named as conda-forge has them:"
        "${missing}\npython/environment.yml has them all. The wheel of ./dev wheel needs none.")
endif()

set(GRAFT_CORE_ONLY ON)
add_subdirectory(.. graft EXCLUDE_FROM_ALL)
# An environment's libraries are three folders above site-packages/graft.
set_target_properties(graft_python PROPERTIES INSTALL_RPATH "$ORIGIN/../../.." EXCLUDE_FROM_ALL OFF)
install(TARGETS graft_python LIBRARY DESTINATION graft COMPONENT python)
# It is built wherever the headers of ONNX Runtime are found.
if(TARGET graft_onnx)
    set_target_properties(graft_onnx PROPERTIES EXCLUDE_FROM_ALL OFF)
    install(TARGETS graft_onnx LIBRARY DESTINATION graft COMPONENT python)
endif()
