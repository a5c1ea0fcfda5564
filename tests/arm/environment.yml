# What builds Graft for Arm on an x86 machine, and runs it there. ./dev turns this file into .conda/arm/.
name: graft-arm
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx_linux-aarch64=15.2
  - sysroot_linux-aarch64=2.28
  - qemu-execve-aarch64=10.2.2
