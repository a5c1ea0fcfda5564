# shellcheck shell=bash
# Unpacks packages of any Debian release into a folder, from the mirror that apt is configured with.

# Prints the address of the archive that this machine's own release comes from.
configured_mirror() {
    local codename
    codename=$(source /etc/os-release && echo "$VERSION_CODENAME")
    apt-get indextargets --no-release-info --format '$(RELEASE) $(COMPONENT) $(REPO_URI)' |
        awk -v own="$codename" '$1 == own && $2 == "main" && !found++ { print $3 }'
}

apt_get() {
    apt-get --config-file "$staging/isolated.conf" --quiet=2 "$@"
}

# begin_unpacking FOLDER ARCHITECTURE RELEASE...: moves into a staging folder, where apt has a state
# of its own. Nothing is installed in that, so it fetches every library.
begin_unpacking() {
    local architecture=$2 mirror release
    mirror=$(configured_mirror) || true
    if [ -z "$mirror" ]; then
        echo "${0##*/}: needs Debian, with a mirror among apt's sources" >&2
        exit 1
    fi
    staging=$(mktemp --directory "$1.XXXXXX")
    trap 'rm -rf "$staging"' EXIT
    cd "$staging" || exit
    mkdir -p lists/partial archives/partial no-sources
    touch nothing-installed
    for release in "${@:3}"; do
        echo "deb $mirror $release main"
    done >debian.list
    cat >isolated.conf <<CONF
APT::Architecture "$architecture";
#clear APT::Architectures;
APT::Architectures { "$architecture"; };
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
    apt_get update --error-on=any
}

fetch_with_libraries() {
    apt_get install --download-only --no-install-recommends "$@"
}

fetch_alone() (
    cd archives && apt_get download "$@"
)

# Into the folder `unpacked`.
unpack() {
    local package
    for package in archives/*.deb; do
        dpkg-deb --extract "$package" unpacked
    done
}

# The folder appears whole or not at all.
finish_unpacking() {
    mv unpacked "$1"
}
