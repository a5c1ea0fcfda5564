#!/usr/bin/env bash
# run.sh BUILD [CPU]... [FILTER]: runs the tests of selection.txt, or those that a GoogleTest filter
# names, on the emulated CPUs named, or on all. Settings of Graft and oneDNN reach the guests.
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")

declare -A bochs_model=(
    [sapphire_rapids]=sapphire_rapids
    [ice_lake]=corei7_icelake_u
    [arrow_lake]=arrow_lake
)
test_programs=("$1/bin/graft_tests" "$1/bin/graft_internal_tests")
shift

fail() {
    echo "test-emulated: $*" >&2
    exit 2
}

# Prints the rows for a CPU as FILTER [SETTING]...
rows_for() {
    local cpu=$1 cpus row
    if [ -n "$chosen_filter" ]; then
        echo "$chosen_filter"
        return
    fi
    while read -r cpus row; do
        if [[ $cpus == all || ,$cpus, == *,$cpu,* ]]; then echo "$row"; fi
    done < <(grep --invert-match '^#' "$here/selection.txt")
}

has_tests() {
    local program=$1 filter=$2
    # GoogleTest indents the names of tests.
    [[ $("$program" --gtest_list_tests --gtest_filter="$filter") == *$'\n  '* ]]
}

# Boots one guest, which runs all rows of the CPU even if some fail.
test_on() {
    local cpu=$1 filter settings program name commands=("failed=0")
    local -A needed_programs=()

    # Narrower SIMD targets need no emulator.
    commands+=("export GRAFT_TEST_CPU=$cpu GRAFT_TEST_TARGETS=1")
    for name in "${!GRAFT_@}" "${!ONEDNN_@}"; do
        commands+=("export $name=${!name@Q}")
    done

    while read -r filter settings; do
        local count_before=${#commands[@]}
        for program in "${test_programs[@]}"; do
            has_tests "$program" "$filter" || continue
            needed_programs[$program]=1
            commands+=("$settings ${program##*/} --gtest_filter=${filter@Q} || failed=1")
        done
        [ "${#commands[@]}" -gt "$count_before" ] ||
            fail "'$filter' matches no test, and is none of the CPUs ${!bochs_model[*]}"
    done < <(rows_for "$cpu")
    commands+=('exit $failed')

    "$here/boot.sh" "${bochs_model[$cpu]}" "$(printf '%s\n' "${commands[@]}")" \
        "${!needed_programs[@]}" | sed --unbuffered "s/^/$cpu: /"
}

chosen_cpus=()
chosen_filter=
for argument; do
    if [ -n "$argument" ] && [ -n "${bochs_model[$argument]:-}" ]; then
        chosen_cpus+=("$argument")
    elif [ -z "$chosen_filter" ]; then
        chosen_filter=$argument
    else
        fail "takes one filter, and CPUs out of ${!bochs_model[*]}; got '$chosen_filter' and '$argument'"
    fi
done
[ "${#chosen_cpus[@]}" -gt 0 ] || chosen_cpus=("${!bochs_model[@]}")

# Each guest keeps one core busy. Ctrl-C does not reach jobs in the background by itself.
set -m
trap 'for job in $(jobs -p); do kill -- "-$job" 2>/dev/null || true; done' EXIT
declare -A job_of
for cpu in "${chosen_cpus[@]}"; do
    test_on "$cpu" </dev/null &
    job_of[$cpu]=$!
done
set +m

failed_cpus=()
for cpu in "${chosen_cpus[@]}"; do
    wait "${job_of[$cpu]}" || failed_cpus+=("$cpu")
done
if [ "${#failed_cpus[@]}" -gt 0 ]; then
    echo "test-emulated: failed on ${failed_cpus[*]}" >&2
    exit 1
fi
echo "test-emulated: passed on ${chosen_cpus[*]}"
