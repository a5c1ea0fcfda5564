#!/usr/bin/env bash
# emulate.sh PROGRAM [ARGUMENT]...: runs a program for Arm, and its children, on the CPU in QEMU_CPU.
set -euo pipefail
tools=$(readlink -f "$(dirname "$0")/../../.conda/arm")
export QEMU_EXECVE=$tools/bin/qemu-execve-aarch64 QEMU_LD_PREFIX=$tools/debian
exec "$QEMU_EXECVE" "$@"
