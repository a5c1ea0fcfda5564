# The core for the Python package. Its C++ runtime is linked in and hidden, so that the wheel needs
# none newer than the system's. The OpenMP runtime is the one that PyTorch has loaded.
add_library(graft_python MODULE handover.cpp programs.cpp quantizer.cpp simd_targets.cpp weights.cpp)
target_link_libraries(graft_python PRIVATE graft_core OpenMP::OpenMP_CXX)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(graft_python PRIVATE -static-libstdc++ -static-libgcc
    LINKER:--version-script=${exports} LINKER:--no-undefined LINKER:--as-needed)
set_target_properties(graft_python PROPERTIES LINK_DEPENDS ${exports} BUILD_WITH_INSTALL_RPATH ON)
