#!/usr/bin/env bash
# run.sh BUILD CMAKE CXX: installs Graft, moves it, and builds an example on it with CMake and with
# pkg-config. Each has to run on Graft's kernels.
set -euo pipefail
build=$1 cmake=$2 cxx=$3 here=$(dirname "$(readlink -f "$0")")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
PATH=$(dirname "$cmake"):$PATH

runs_on_graft() {
    GRAFT_VERBOSE=1 "$@" >output 2>&1 || { cat output; exit 1; }
    grep 'kernels=matmul' output
}

"$cmake" --install "$build" --prefix staged
mv staged prefix
prefix/bin/graft info | grep "$PWD/prefix/lib/libgraft.so.0"
prefix/bin/graft check "$build/workloads/tiny"
[ ! -f "$build/lib/libgraft_onnx.so" ] || cmp "$build/lib/libgraft_onnx.so" prefix/lib/libgraft_onnx.so

"$cmake" -S "$here" -B consumer -G Ninja -DCMAKE_CXX_COMPILER="$cxx" -DCMAKE_PREFIX_PATH="$PWD/prefix"
"$cmake" --build consumer
runs_on_graft consumer/whole_graph

read -ra flags < <(PKG_CONFIG_PATH=prefix/lib/pkgconfig pkg-config --cflags --libs graft)
"$cxx" -std=c++20 -Wl,--as-needed "$here/../../examples/whole_graph.cpp" "${flags[@]}" \
    -Wl,-rpath,"$PWD/prefix/lib" -o by_hand
runs_on_graft ./by_hand

mv prefix "with a space"
"with a space/bin/graft" check "$build/workloads/tiny"
