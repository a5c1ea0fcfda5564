# rattler-build build --recipe packaging/recipe.yaml --channel conda-forge
package:
  name: graft
  version: 0.1.0

source:
  path: ..

build:
  script:
    - cmake -S . -B conda-build -G Ninja ${CMAKE_ARGS} -DCMAKE_BUILD_TYPE=Release
      -DCMAKE_CXX_FLAGS_RELEASE="-O2 -DNDEBUG" -DGRAFT_BUILD_TOOLS=OFF
    - cmake --build conda-build --parallel ${CPU_COUNT}
    - cmake --install conda-build

requirements:
  build:
    - gcc_linux-64 15.*
    - gxx_linux-64 15.*
    - sysroot_linux-64 2.28.*
    - cmake >=3.25
    - ninja
  host:
    - onednn 3.13.* omp*
    - tbb-devel
    - libboost-headers >=1.87
    - libhwy 1.4.*
    - nlohmann_json >=3.12
    - cli11
    - onnxruntime-cpp 1.24.* *cpu
  run:
    - onednn >=3.11,<4
  ignore_run_exports:
    from_package:
      - onednn
      - onnxruntime-cpp

tests:
  - package_contents:
      bin: [graft]
      lib: [graft, graft_onnx]
      include: [graft/runner.hpp]
  - script:
      - graft info
      - cmake -S tests/install -B consumer -G Ninja
      - cmake --build consumer
      - graft exec -- consumer/whole_graph
    files:
      source: [tests/install/, examples/]
    requirements:
      run: [cmake, ninja, gxx_linux-64 15.*]

about:
  summary: A CPU backend for the oneDNN Graph API
