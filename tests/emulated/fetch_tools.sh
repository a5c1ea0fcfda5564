#!/usr/bin/env bash
# fetch_tools.sh FOLDER: unpacks Bochs, a Linux kernel, a boot loader and BusyBox from Debian into a
# new FOLDER. It uses the mirror that apt is configured with, needs no root and installs nothing.
set -euo pipefail
destination=$1

# The first release with Bochs 3, which has AMX. Its own kernel is too old for `setcpuid`.
release=trixie
kernel_release=$release-backports

staging=$(mktemp --directory "$destination.XXXXXX")
trap 'rm -rf "$staging"' EXIT
cd "$staging"

# Prints the address of the archive that this machine's own release comes from.
configured_mirror() {
    local codename
    codename=$(source /etc/os-release && echo "$VERSION_CODENAME")
    apt-get indextargets --no-release-info --format '$(RELEASE) $(COMPONENT) $(REPO_URI)' |
        awk -v own="$codename" '$1 == own && $2 == "main" && !found++ { print $3 }'
}

# Gives apt a state of its own, in which nothing is installed, so that it fetches every library.
isolate_apt() {
    local mirror=$1
    mkdir -p lists/partial archives/partial no-sources
    touch nothing-installed
    echo "deb [arch=amd64] $mirror $release main" >debian.list
    echo "deb [arch=amd64] $mirror $kernel_release main" >>debian.list
    cat >isolated.conf <<CONF
Dir::Cache "$staging";
Dir::State "$staging";
Dir::State::lists "$staging/lists";
Dir::State::status "$staging/nothing-installed";
Dir::Etc::sourcelist "$staging/debian.list";
Dir::Etc::sourceparts "$staging/no-sources";
Acquire::Languages "none";
Debug::NoLocking "true";
// The machine's hooks would work on the machine's own state.
#clear APT::Update;
CONF
}

apt_get() {
    apt-get --config-file isolated.conf --quiet=2 "$@"
}

# The cloud flavour is the smallest, and so the quickest to boot.
newest_kernel() {
    apt-cache --config-file isolated.conf search --names-only '^linux-binary-[0-9].*-cloud-amd64$' |
        cut --delimiter ' ' --fields 1 |
        sort --version-sort |
        tail --lines 1
}

mirror=$(configured_mirror) || true
if [ -z "$mirror" ]; then
    echo "fetch_tools.sh: needs Debian, with a mirror among apt's sources" >&2
    exit 1
fi
isolate_apt "$mirror"
apt_get update --error-on=any

kernel=$(newest_kernel)
host_packages=(bochs bochs-term bochsbios vgabios genisoimage)
guest_packages=("${kernel:?$kernel_release has no cloud kernel}" busybox-static isolinux syslinux-common)
apt_get install --download-only --no-install-recommends "${host_packages[@]}"
(cd archives && apt-get --config-file ../isolated.conf --quiet=2 download "${guest_packages[@]}")

for package in archives/*.deb; do
    dpkg-deb --extract "$package" unpacked
done
kernel_image=$(find unpacked -type f -name 'vmlinuz*')
mv "$kernel_image" unpacked/vmlinuz
# The folder appears whole or not at all.
mv unpacked "$destination"
