# oneDNN's threadpool build, which one test loads in place of the OpenMP build.
name: graft-threadpool
channels:
  - conda-forge
  - nodefaults
dependencies:
  - onednn=3.13.4=threadpool*
