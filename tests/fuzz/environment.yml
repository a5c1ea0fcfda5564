# Clang with libFuzzer. ./dev fuzz turns this file into .conda/fuzz/.
name: graft-fuzz
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clangxx=22.1
  - compiler-rt=22.1
