#!/usr/bin/env bash
# fetch_tools.sh FOLDER: unpacks Bochs, a Linux kernel, a boot loader and BusyBox from Debian into a
# new FOLDER. It needs no root and installs nothing.
set -euo pipefail
destination=$1
source "$(dirname "$(readlink -f "$0")")/debian.sh"

# The first release with Bochs 3, which has AMX. Its own kernel is too old for `setcpuid`.
release=trixie
kernel_release=$release-backports

# The cloud flavour is the smallest, and so the quickest to boot.
newest_kernel() {
    apt-cache --config-file isolated.conf search --names-only '^linux-binary-[0-9].*-cloud-amd64$' |
        cut --delimiter ' ' --fields 1 |
        sort --version-sort |
        tail --lines 1
}

begin_unpacking "$destination" amd64 "$release" "$kernel_release"
kernel=$(newest_kernel)
fetch_with_libraries bochs bochs-term bochsbios vgabios genisoimage
fetch_alone "${kernel:?$kernel_release has no cloud kernel}" busybox-static isolinux syslinux-common
unpack
kernel_image=$(find unpacked -type f -name 'vmlinuz*')
mv "$kernel_image" unpacked/vmlinuz
finish_unpacking "$destination"
