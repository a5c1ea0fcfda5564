#!/usr/bin/env bash
# run.sh [CPU]... [FILTER]: runs the tests of selection.txt, or those that a GoogleTest filter names,
# and the small models, on the emulated CPUs named, or on all.
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")
cd "$here/../.."

# What `graft info` has to list. An emulator that hid these would pass without testing them.
declare -A instructions=(
    [n1]="sdot"
    # A real V1 has bf16 too, but that of QEMU 10.2 does not.
    [v1]="sdot smmla"
    [n2]="bfdot bfmmla sdot smmla"
)

# test_on CPU FILTER
test_on() {
    local cpu=$1 filter=$2 failed=0 program listed
    # The guests share the cores.
    export QEMU_CPU=neoverse-$cpu OMP_NUM_THREADS=2 OMP_WAIT_POLICY=passive
    listed=$("$here/emulate.sh" build/arm-core/bin/graft info |
        grep --only-matching --word-regexp -E 'sdot|smmla|bfdot|bfmmla' | sort --unique | xargs)
    if [ "$listed" != "${instructions[$cpu]}" ]; then
        echo "graft info lists '$listed', and not '${instructions[$cpu]}'"
        return 1
    fi
    for program in arm/bin/graft_{,internal_,thread_}tests arm-core/bin/graft_core_tests; do
        "$here/emulate.sh" "build/$program" --gtest_brief=1 --gtest_filter="$filter" 2>&1 |
            grep --invert-match -E 'MIDR_EL1|did not match any test' || failed=1
    done
    "$here/emulate.sh" build/arm-core/bin/graft check build/arm-core/workloads/small |
        grep --invert-match '^  tensor' || failed=1
    return $failed
}

# The rows of selection.txt for a CPU, as one filter.
filter_for() {
    awk -v cpu="$1" '$1 == "all" || $1 == cpu { printf "%s:", $2 }' "$here/selection.txt"
}

cpus=()
filter=
for argument; do
    if [ -n "$argument" ] && [ -n "${instructions[$argument]:-}" ]; then
        cpus+=("$argument")
    else
        filter=$argument
    fi
done
[ "${#cpus[@]}" -gt 0 ] || cpus=("${!instructions[@]}")

declare -A job_of
for cpu in "${cpus[@]}"; do
    { test_on "$cpu" "${filter:-$(filter_for "$cpu")}" 2>&1 | sed --unbuffered "s/^/$cpu: /"; } &
    job_of[$cpu]=$!
done
failed_cpus=()
for cpu in "${cpus[@]}"; do
    wait "${job_of[$cpu]}" || failed_cpus+=("$cpu")
done
if [ "${#failed_cpus[@]}" -gt 0 ]; then
    echo "test-arm: failed on ${failed_cpus[*]}" >&2
    exit 1
fi
echo "test-arm: passed on ${cpus[*]}"
