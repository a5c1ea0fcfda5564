#!/usr/bin/env bash
# boot.sh MODEL COMMANDS [PROGRAM]...: runs the lines of shell in COMMANDS in a small Linux guest, on
# one of Bochs's CPU models. Prints the guest's console, and exits as the commands did. The guest has
# the programs on its PATH, with their libraries, but no other file of the host.
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")

model=$1
commands=$2
programs=("${@:3}")

cache=${XDG_CACHE_HOME:-$HOME/.cache}/graft-emulate
tools=$cache/tools
tool_libraries=$tools/usr/lib/x86_64-linux-gnu
# Only a guest that hangs needs this much. It counts CPU time, so a busy host does not reach it.
cpu_seconds=3600

kernel_arguments=(
    console=ttyS0,115200
    quiet
    # What Bochs cannot take: five levels of page tables, and the other ways to set mitigations.
    no5lvl
    spectre_v2=retpoline,generic
    # Bochs has AMX without XFD, feature 324, which Linux takes for granted beside it.
    setcpuid=324
    # These shorten the boot.
    clearcpuid=waitpkg
    cryptomgr.notests
    nokaslr
    # A kernel fault reboots at once, and a reboot is a triple fault.
    oops=panic
    panic=-1
    reboot=t
)

fetch_tools_once() {
    mkdir -p "$cache"
    (
        flock 3
        [ ! -d "$tools" ] || exit 0
        echo "boot.sh: downloading Bochs and a kernel into $cache" >&2
        "$here/fetch_tools.sh" "$tools" >&2
    ) 3>"$cache/lock"
}

# The tools come from a Debian that may be newer than the host, so they run on their own C library.
with_own_libc=("$tool_libraries/ld-linux-x86-64.so.2" --library-path "$tool_libraries")

make_root() {
    local root=$1 program
    mkdir -p "$root"/{bin,dev,lib,lib64,proc,sys,tmp}
    cp "$here/init" "$root"
    cp "$tools/usr/bin/busybox" "$root/bin"
    cp /lib64/ld-linux-x86-64.so.2 "$root/lib64"
    for program in "${programs[@]}"; do
        cp "$program" "$root/bin"
        ldd "$program" |
            sed --quiet 's/.* => \(.*\) (0x.*/\1/p' |
            xargs --no-run-if-empty --delimiter '\n' cp --target-directory "$root/lib"
    done
    echo "$commands" >"$root/commands"
}

make_disc() {
    mkdir disc
    (cd root && find . | bin/busybox cpio -o -H newc) >disc/initrd 2>/dev/null
    cp "$tools/vmlinuz" disc
    cp "$tools/usr/lib/ISOLINUX/isolinux.bin" disc
    cp "$tools/usr/lib/syslinux/modules/bios/ldlinux.c32" disc
    echo "default /vmlinuz initrd=/initrd ${kernel_arguments[*]}" >disc/isolinux.cfg
    # The options after the name are those that ISOLINUX asks for.
    "${with_own_libc[@]}" "$tools/usr/bin/genisoimage" -quiet -output guest.iso \
        -eltorito-boot isolinux.bin -no-emul-boot -boot-load-size 4 -boot-info-table disc
}

# Bochs draws the screen on a pseudo-terminal that it names in its log, and stops when that is full.
discard_screen() {
    local screen
    until screen=$(grep --text --only-matching --max-count 1 '/dev/pts/[0-9]\+' bochs.log); do
        sleep 0.2
    done
    stty --file "$screen" raw -echo
    exec cat "$screen" >/dev/null 2>&1
}

run_guest() {
    touch bochs.log console.log
    export GUEST_CPU=$model GUEST_TOOLS=$tools
    export LTDL_LIBRARY_PATH=$tool_libraries/bochs/plugins TERM=xterm
    ulimit -t "$cpu_seconds"
    "${with_own_libc[@]}" "$tools/usr/bin/bochs-bin" -q -f "$here/bochsrc" \
        </dev/null >bochs.log 2>&1 &
    local bochs=$!
    discard_screen &
    tail --follow --lines +1 --pid "$bochs" console.log &
    # Bochs takes the guest's reboot for a failure, so its status says nothing.
    wait "$bochs" || true
    wait $!
}

clean_up() {
    local job
    for job in $(jobs -p); do
        kill -KILL "$job" 2>/dev/null || true
    done
    rm -rf "$scratch"
}

fetch_tools_once
scratch=$(mktemp --directory)
trap clean_up EXIT
make_root "$scratch/root"
cd "$scratch"
make_disc
run_guest

status=$(sed --quiet 's/.*guest: exit status \([0-9]\+\).*/\1/p' console.log)
if [ -z "$status" ]; then
    echo "boot.sh: the guest crashed, or hung. Bochs's log ends with:" >&2
    tail bochs.log >&2
    exit 1
fi
exit "$status"
