#!/usr/bin/env bash
# fetch_libraries.sh FOLDER: unpacks oneDNN and what the tests need, for Arm, from Debian into a new
# FOLDER. It needs no root and installs nothing.
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")
destination=$1
source "$here/../emulated/debian.sh"

# The first release with a oneDNN that Graft supports.
begin_unpacking "$destination" arm64 forky
fetch_with_libraries libdnnl3.6 libhwy1t64 libtbb12 libtbbmalloc2 python3-minimal libpython3-stdlib
fetch_alone libtbb-dev librapidcheck-dev googletest
unpack
# Programs look for their loader there.
ln --symbolic usr/lib unpacked/lib

# Debian's build of it would need Debian's glibc at link time.
cmake -S unpacked/usr/src/googletest -B googletest -G Ninja --toolchain "$here/toolchain.cmake" \
    --install-prefix "$PWD/unpacked/usr" --log-level=WARNING -DCMAKE_INSTALL_MESSAGE=NEVER
cmake --build googletest --target install -- --quiet
finish_unpacking "$destination"
