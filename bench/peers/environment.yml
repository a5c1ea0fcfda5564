# The runtimes that ./dev bench --peers sets beside Graft. ./dev turns this into .conda/peers/.
name: graft-peers
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - onnxruntime=1.24=*cpu
  - onnx
  - numpy
