# From x86 to aarch64, with the compiler in .conda/arm.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
cmake_path(SET conda NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../../.conda)
set(CMAKE_C_COMPILER ${conda}/arm/bin/aarch64-conda-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER ${conda}/arm/bin/aarch64-conda-linux-gnu-g++)

# Headers are the same on both, so they are those of the usual environment. Libraries are those that
# fetch_libraries.sh has brought. They need a newer glibc than the compiler has, and run with their own.
set(GRAFT_HEADERS ${conda}/include)
set(GRAFT_ARM_ROOT ${conda}/arm/debian)
set(GRAFT_ARM_LIBRARIES ${GRAFT_ARM_ROOT}/usr/lib/aarch64-linux-gnu)
set(CMAKE_EXE_LINKER_FLAGS_INIT -Wl,--allow-shlib-undefined)
# emulate.sh tells the loader where they are.
set(CMAKE_SKIP_RPATH ON)
set(CMAKE_CROSSCOMPILING_EMULATOR ${CMAKE_CURRENT_LIST_DIR}/emulate.sh)

# GoogleTest is in both.
include_directories(SYSTEM ${GRAFT_ARM_ROOT}/usr/include)
set(CMAKE_INCLUDE_PATH ${GRAFT_HEADERS})
set(CMAKE_PREFIX_PATH ${CMAKE_CURRENT_LIST_DIR}/packages ${GRAFT_ARM_ROOT}/usr ${GRAFT_ARM_LIBRARIES}/cmake)
set(nlohmann_json_DIR ${conda}/share/cmake/nlohmann_json)
set(CLI11_DIR ${conda}/share/cmake/CLI11)
# The PATH leads to the libraries for x86.
set(CMAKE_FIND_USE_SYSTEM_ENVIRONMENT_PATH OFF)
set(CMAKE_FIND_USE_CMAKE_SYSTEM_PATH OFF)
set(CMAKE_MAKE_PROGRAM ${conda}/bin/ninja CACHE FILEPATH "")
set(Python3_EXECUTABLE ${conda}/bin/python)
