cmake_minimum_required(VERSION 3.25)
project(graft VERSION 0.1.0 LANGUAGES C CXX)

option(GRAFT_BUILD_TOOLS "Build the tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(GRAFT_BUILD_CLI "Build the graft command" ${PROJECT_IS_TOP_LEVEL})
option(GRAFT_CORE_ONLY "Build the core alone, without libgraft.so and the TBB that it needs" OFF)

if(PROJECT_IS_TOP_LEVEL)
    set(CMAKE_INSTALL_LIBDIR lib CACHE STRING "Where libraries are installed")
endif()
include(GNUInstallDirs)
file(RELATIVE_PATH libraries_from_programs ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
# What is installed is built with its final search path. CMake would otherwise pad that with empty
# entries, which the loader takes for the working directory.
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Most of the compiler's time goes to headers, so a target's files are compiled together.
option(GRAFT_UNITY_BUILD "Compile many files as one" ON)
set(CMAKE_UNITY_BUILD ${GRAFT_UNITY_BUILD})
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
cmake_path(SET CMAKE_LIBRARY_OUTPUT_DIRECTORY NORMALIZE
    ${PROJECT_BINARY_DIR}/bin/${libraries_from_programs})
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)
# A project that takes Graft in and names no build type still wants it fast.
add_compile_options($<$<CONFIG:>:-O2> $<$<CONFIG:>:-DNDEBUG>)

# The core needs only the headers of oneDNN.
find_package(dnnl CONFIG QUIET)
if(dnnl_FOUND AND dnnl_VERSION VERSION_GREATER_EQUAL 3.11)
    get_target_property(DNNL_INCLUDE_DIR DNNL::dnnl INTERFACE_INCLUDE_DIRECTORIES)
else()
    message(STATUS "There is no libdnnl of version 3.11 or later, so libgraft.so is left out")
    find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl_graph_types.h REQUIRED)
    set(GRAFT_CORE_ONLY ON)
endif()
find_package(hwy 1.4 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
# conda-forge's Boost headers come without a CMake package.
find_path(BOOST_INCLUDE_DIR boost/compat/function_ref.hpp REQUIRED)

add_library(graft_headers INTERFACE)
target_include_directories(graft_headers INTERFACE ${PROJECT_SOURCE_DIR} include)
target_include_directories(graft_headers SYSTEM INTERFACE ${BOOST_INCLUDE_DIR} ${DNNL_INCLUDE_DIR})

# Of Highway's targets only AVX-512, AVX2 and the baselines are built. The others add nothing that
# the kernels use, or have vectors without a fixed size.
option(GRAFT_AVX512 "Build the kernels for AVX-512 too" ON)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
    set(architecture arm)
    set(simd_targets HWY_NEON_WITHOUT_AES)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
    set(architecture x86)
    set(simd_targets HWY_AVX2|HWY_SSE2)
    if(GRAFT_AVX512)
        string(APPEND simd_targets |HWY_AVX3)
    endif()
else()
    message(FATAL_ERROR "Graft runs on x86-64 and aarch64, and not on ${CMAKE_SYSTEM_PROCESSOR}")
endif()
add_library(graft_highway INTERFACE)
target_link_libraries(graft_highway INTERFACE hwy::hwy)
target_compile_definitions(graft_highway INTERFACE "HWY_DISABLED_TARGETS=(~(${simd_targets}))")

# Ops, tensors and graph files, which the benchmarks use without the rest.
file(GLOB graph_sources CONFIGURE_DEPENDS graph/*.cpp)
add_library(graft_graph STATIC ${graph_sources})
target_link_libraries(graft_graph PUBLIC graft_headers PRIVATE nlohmann_json::nlohmann_json)

# The core. It takes types from oneDNN's headers, and links neither libdnnl nor a threading runtime.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS
    runtime/*.cpp constant_cache/*.cpp kernels/*.cpp patterns/*.cpp backend/core/*.cpp)
list(FILTER core_sources EXCLUDE REGEX "/kernels/simd/(arm|x86)/[^/]+$")
file(GLOB own_simd_sources CONFIGURE_DEPENDS kernels/simd/${architecture}/*.cpp)
list(APPEND core_sources ${own_simd_sources})
add_library(graft_core STATIC ${core_sources})
target_link_libraries(graft_core PUBLIC graft_graph graft_highway)
target_compile_options(graft_core PRIVATE -fno-math-errno -fopenmp-simd)

# A folder at a time, and not the files that include themselves for each SIMD target.
function(group_by_folder target)
    set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
    foreach(source ${ARGN})
        cmake_path(GET source PARENT_PATH folder)
        cmake_path(GET folder FILENAME group)
        if(NOT group MATCHES "^(simd|${architecture})$")
            set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
        elseif(CMAKE_CXX_FLAGS MATCHES -fsanitize=address)
            # ASan would otherwise poison and unpoison every vector of every unrolled step.
            set_property(SOURCE ${source} APPEND PROPERTY COMPILE_OPTIONS
                -fno-sanitize-address-use-after-scope)
        endif()
    endforeach()
endfunction()
group_by_folder(graft_core ${core_sources})
# GCC does not interleave the independent vectors of an unrolled polynomial unless asked to.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    set_property(SOURCE
        kernels/simd/elementwise_ops.cpp kernels/simd/row_ops.cpp kernels/simd/online_softmax.cpp
        APPEND PROPERTY COMPILE_OPTIONS -fschedule-insns -fsched-pressure)
endif()

include(packaging/portable.cmake)
if(GRAFT_CORE_ONLY OR GRAFT_BUILD_TOOLS)
    add_subdirectory(python/native)
endif()
find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_ep_c_api.h
    PATH_SUFFIXES onnxruntime onnxruntime/core/session)
if(ONNXRUNTIME_INCLUDE_DIR)
    add_subdirectory(provider)
else()
    message(STATUS "The headers of ONNX Runtime 1.24 or later are missing, so its provider is left out")
endif()
if(GRAFT_CORE_ONLY)
    # The command and the tests of the core follow only where their libraries are at hand.
    find_package(CLI11 CONFIG QUIET)
    find_package(GTest CONFIG QUIET)
    if(CLI11_FOUND AND (GRAFT_BUILD_CLI OR GRAFT_BUILD_TOOLS))
        add_subdirectory(harness)
        add_subdirectory(bench)
        add_subdirectory(cli)
    endif()
    if(CLI11_FOUND AND GTest_FOUND AND GRAFT_BUILD_TOOLS)
        enable_testing()
        add_subdirectory(tests/core)
    endif()
    return()
endif()

# The Graph API's backends, on top of the core and of stock.
find_package(TBB CONFIG REQUIRED COMPONENTS tbb)
file(GLOB backend_sources CONFIGURE_DEPENDS backend/*.cpp backend/stock/*.cpp)
add_library(graft_backends OBJECT ${backend_sources})
target_link_libraries(graft_backends PUBLIC
    graft_core DNNL::dnnl TBB::tbb OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
# It is libdnnl.so.3, but Debian has its own.
target_compile_definitions(graft_backends PRIVATE GRAFT_DNNL_SONAME="$<TARGET_SONAME_FILE_NAME:DNNL::dnnl>")
group_by_folder(graft_backends ${backend_sources})

# The C entry points. A program that has the backends without them still calls stock by those names.
file(GLOB api_sources CONFIGURE_DEPENDS backend/api/*.cpp)
add_library(graft_api OBJECT ${api_sources})
target_link_libraries(graft_api PUBLIC graft_backends)
# This gives the functions that oneDNN declares default visibility, so that Graft can export its own.
target_compile_definitions(graft_api PRIVATE DNNL_DLL)
# A C caller may pass any number for an enum.
target_compile_options(graft_api PRIVATE -fno-sanitize=enum)

add_library(graft SHARED)
add_library(graft::graft ALIAS graft)
target_link_libraries(graft PRIVATE graft_api graft_backends PUBLIC DNNL::dnnl)
target_include_directories(graft PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# Link options come before all libraries, so Graft is first whatever order a program names them in.
target_link_options(graft INTERFACE
    "SHELL:-Wl,--push-state,--no-as-needed \"$<TARGET_FILE:$<TARGET_NAME:graft>>\" -Wl,--pop-state")
set(exports ${PROJECT_SOURCE_DIR}/backend/api/exports.map)
target_link_options(graft
    PRIVATE LINKER:--version-script=${exports} LINKER:--no-undefined LINKER:-z,nodelete)
# With a libdnnl that lacks some functions, Graft has to load in order to say so.
target_link_options(graft PRIVATE LINKER:-z,lazy)
set_target_properties(graft PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${exports}
    INSTALL_RPATH $ORIGIN BUILD_WITH_INSTALL_RPATH ON)
include(packaging/install.cmake)

if(GRAFT_BUILD_CLI OR GRAFT_BUILD_TOOLS)
    find_package(CLI11 CONFIG REQUIRED)
    add_subdirectory(harness)
    add_subdirectory(bench)
    add_subdirectory(cli)
endif()

if(GRAFT_BUILD_TOOLS)
    set(GRAFT_THREADPOOL_DNNL ${PROJECT_SOURCE_DIR}/.conda/threadpool/lib/libdnnl.so.3
        CACHE FILEPATH "A libdnnl built for the threadpool runtime, which ./dev test installs")
    enable_testing()
    add_subdirectory(examples)
    add_subdirectory(tests)
endif()
