# What makes the portable wheel. ./dev wheel turns this file into .conda/wheel/.
name: graft-wheel
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - scikit-build-core=1.1
  - auditwheel=6.6
  - patchelf
