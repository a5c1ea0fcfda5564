# What builds and tests the PyTorch backend. ./dev test-torch turns this file into .conda/torch/.
name: graft-torch
channels:
  - conda-forge
  - nodefaults
dependencies:
  # To run
  - python=3.12
  - pytorch-cpu=2.13
  # To build
  - libhwy=1.4
  - onednn=3.13.4=omp*
  - libboost-headers=1.91
  - nlohmann_json=3.12
  - gxx=15
  - sysroot_linux-64=2.28
  - cmake=4.4
  - ninja=1.13
  - scikit-build-core=1.1
  - pip
  # To test
  - pytest
  - transformers=5.17
  - mypy=1.20
  # For the packages of tests/requirements.txt
  - importlib-metadata
  - pillow
  - requests
  - scikit-learn
