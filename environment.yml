# Everything that builds, tests and lints Graft. ./dev turns this file into .conda/.
name: graft
channels:
  - conda-forge
  - nodefaults
dependencies:
  # The library
  - onednn=3.13.4=omp*
  - tbb-devel=2023.1
  - libboost-headers=1.91
  - libhwy=1.4
  - nlohmann_json=3.12
  # The provider takes its headers, and the examples link it
  - onnxruntime-cpp=1.24.2=*cpu
  # Benchmarks and tests
  - cli11=2.7
  - gtest=1.17
  - rapidcheck=2023.4
  # Toolchain
  - gcc=15
  - gxx=15
  - sysroot_linux-64=2.28
  - cmake=4.4
  - ninja=1.13
  - pkg-config
  # Linters; clang-tidy takes its built-in headers from the clang of its own version
  - clang-tools=22.1
  - clang=22.1
  - python=3.12
  - ruff=0.16
  - mypy=1.20
