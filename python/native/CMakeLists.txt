# The core for PyTorch. The OpenMP runtime is the one that PyTorch has loaded.
add_library(graft_python MODULE handover.cpp programs.cpp quantizer.cpp weights.cpp)
make_portable(graft_python)
target_link_libraries(graft_python PRIVATE OpenMP::OpenMP_CXX)
