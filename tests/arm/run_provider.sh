#!/usr/bin/env bash
# run_provider.sh BUILD: installs that build's wheel beside PyPI's ONNX Runtime for Arm, and runs
# the provider's tests of ops in the emulator.
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")
cd "$here/../.."
python=.conda/arm/debian/usr/bin/python3
packages=$1/site-packages
export QEMU_CPU=neoverse-n2

version=$("$here/emulate.sh" "$python" -c 'import sys; print(*sys.version_info[:2], sep=".")')
rm -rf "$packages"
.conda/wheel/bin/pip install --quiet --root-user-action=ignore --target "$packages" --no-compile \
    --platform=manylinux_2_{17,26,27,28}_aarch64 --python-version "$version" \
    --only-binary :all: "$1"/wheels/*.whl onnxruntime --requirement tests/provider/requirements.txt
PYTHONPATH=$packages "$here/emulate.sh" "$python" -m pytest --quiet -p no:cacheprovider \
    tests/provider/test_ops.py
