#!/usr/bin/env bash
# emulate.sh PROGRAM [ARGUMENT]...: runs a program for Arm, and its children, on the CPU in QEMU_CPU.
set -euo pipefail
root=$(readlink -f "$(dirname "$0")/../..")
export QEMU_EXECVE=$root/.conda/arm/bin/qemu-execve-aarch64 QEMU_LD_PREFIX=$root/.conda/arm/debian
export QEMU_SET_ENV=LD_LIBRARY_PATH=$root/build/arm/lib
exec "$QEMU_EXECVE" "$@"
