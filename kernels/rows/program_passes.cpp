// The passes of program_assembler_t over instructions that are complete.
#include <algorithm>

#include "kernels/rows/program_assembler.hpp"

namespace graft {
namespace {

/// For each element, from which on an instruction has a polynomial or a division.
constexpr double costly_cycles = 1;

template <class Visit>
void for_each_location(const simd::operands_t &operands, const Visit &visit) {
    for (const int location : {operands.inputs[0], operands.inputs[1], operands.inputs[2],
                               operands.result, operands.statistics[0], operands.statistics[1]})
        if (location >= 0) visit(location);
}

/// An odd number of extra lines keeps large registers from lying a multiple of 4 KiB apart, where
/// loads would wait for unrelated stores.
int64_t register_stride(int64_t floats) {
    constexpr int64_t line = cache_line / sizeof(float);
    const bool is_large = floats > 16 * line;
    const int64_t padding = is_large ? 9 * line : 0;
    return round_up(floats, line) + padding;
}

} // namespace

/// Whether a single cheap instruction goes from memory to memory. Nothing then has to stay in L1,
/// and there is no arithmetic for prefetches to hide behind.
bool program_assembler_t::is_one_stream() const {
    const auto is_wide = [](const instruction_t &instruction) { return !instruction.one_col; };
    const auto is_cheap = [](const prefetch_host_t &host) { return host.cycles < costly_cycles; };
    const auto reads_rows_twice = [](const program_builder_t::definition_t &term) {
        return term.reads_whole_rows() && term.operation->reducer == nullptr;
    };
    return std::ranges::count_if(program_.instructions_, is_wide) == 1 &&
           std::ranges::all_of(prefetch_hosts_, is_cheap) &&
           std::ranges::none_of(terms_, reads_rows_twice);
}

/// A linear scan: a register is free again after the last instruction that uses its value.
void program_assembler_t::allocate_registers() {
    auto &locations = program_.locations_;
    small_vector_t<const instruction_t *, 16> last_uses(locations.size());
    for (const instruction_t &instruction : program_.instructions_)
        for_each_location(instruction.operands, [&](int used) { last_uses[used] = &instruction; });

    indices_t free_registers;
    bool has_wide_registers = false;
    for (const instruction_t &instruction : program_.instructions_) {
        const simd::operands_t &operands = instruction.operands;
        location_t &result = locations[operands.result];
        const auto dies_here = [&](int used) {
            return locations[used].array < 0 && last_uses[used] == &instruction;
        };

        // Overwriting an input of the same form touches no new cache lines.
        for (const int input : operands.inputs) {
            if (input < 0 || !dies_here(input) || result.array >= 0) continue;
            const location_t &source = locations[input];
            if (source.narrow == result.narrow && source.invariant == result.invariant)
                result.reg = source.reg;
        }

        for_each_location(operands, [&](int used) {
            location_t &location = locations[used];
            if (location.array >= 0 || location.reg >= 0) return;
            if (free_registers.empty()) {
                free_registers.push_back(program_.registers_);
                ++program_.registers_;
            }
            location.reg = free_registers.back();
            free_registers.pop_back();
            has_wide_registers |= !location.narrow;
        });

        for_each_location(operands, [&](int used) {
            const bool holds_result =
                locations[used].reg == result.reg && !dies_here(operands.result);
            if (dies_here(used) && !holds_result) add_once(free_registers, locations[used].reg);
        });
    }

    if (is_one_stream() && !has_wide_registers && !transposes()) {
        // With fewer blocks, the time to set each one up no longer shows.
        constexpr int64_t growth = 4;
        program_.block_cols_ = std::min(program_.cols_, growth * program_.block_cols_);
        program_.block_floats_ =
            reduces_in_blocks_ ? program_.block_cols_ : growth * program_.block_floats_;
    }
    const bool holds_one_value_per_row = program_.whole_rows_ && !has_wide_registers;
    const int64_t block_rows = program_.block_floats_ / program_.block_cols_;
    program_.register_floats_ =
        register_stride(holds_one_value_per_row ? block_rows : program_.block_floats_);
}

/// An input and an output with one layout can be one buffer if, within a block, the input is last
/// read no later than the output is written.
void program_assembler_t::find_inplace_pairs() {
    const auto &externals = source_.externals_;
    const int count = static_cast<int>(externals.size());
    indices_t first_use(count, -1);
    indices_t last_use(count, -1);
    for (int index = 0; index < std::ssize(program_.instructions_); ++index) {
        const auto use = [&](int array) {
            if (array < 0) return;
            if (first_use[array] < 0) first_use[array] = index;
            last_use[array] = index;
        };
        const instruction_t &instruction = program_.instructions_[index];
        use(instruction.array);
        for_each_location(instruction.operands,
                          [&](int location) { use(program_.locations_[location].array); });
    }

    const auto is_sole_view = [&](const program_builder_t::external_t &external) {
        const auto shares_buffer = [&](const program_builder_t::external_t &other) {
            return other.kind == external.kind && other.tensor.buffer == external.tensor.buffer;
        };
        return external.kind == array_t::kind_t::memory && !external.is_rounded() &&
               std::ranges::count_if(externals, shares_buffer) == 1;
    };
    for (int output = 0; output < count; ++output) {
        if (externals[output].stored < 0 || !is_sole_view(externals[output])) continue;
        for (int input = 0; input < count; ++input) {
            if (externals[input].stored >= 0 || last_use[input] > first_use[output]) continue;
            const tensor_t &from = externals[input].tensor;
            const tensor_t &to = externals[output].tensor;
            if (!from.constant && from.same_layout(to) && is_sole_view(externals[input]))
                program_.inplace_pairs_.push_back({from.buffer, to.buffer});
        }
    }
}

/// Prefetches hide behind arithmetic, so each goes to the instruction that has the most time to
/// spare for one. Null once all have as many as they can issue.
program_assembler_t::prefetch_host_t *program_assembler_t::best_prefetch_host() {
    constexpr int max_prefetches = std::extent_v<decltype(simd::operands_t::ahead)>;
    // A second one competes with the first, and hides only behind thrice as much arithmetic.
    const auto spare_time = [](const prefetch_host_t &host) {
        return host.prefetches == 0 ? host.cycles : host.cycles / 3;
    };
    // Of equals the last is best: it leaves the least time for the lines to be evicted again.
    prefetch_host_t *best = nullptr;
    for (prefetch_host_t &host : prefetch_hosts_)
        if (host.prefetches < max_prefetches && (!best || spare_time(host) >= spare_time(*best)))
            best = &host;
    return best;
}

/// Run a block at a time, a program would leave memory idle while it computes and wait for it
/// afterwards. So its instructions fetch the next block of each array that is too large to be in L2
/// already.
void program_assembler_t::assign_prefetches() {
    if (is_one_stream()) return;
    for (int array = 0; array < std::ssize(program_.arrays_); ++array) {
        const auto &external = source_.externals_[array];
        const bool is_contiguous_memory = external.kind == array_t::kind_t::memory &&
                                          is_direct(array) && !location_in(array).narrow;
        if (!is_contiguous_memory || external.tensor.size() < source_.machine_.l2_block_floats())
            continue;

        prefetch_host_t *host = best_prefetch_host();
        if (host == nullptr) return;
        // The hardware follows a stream of loads by itself. Asking too gains only where there is a
        // polynomial to hide behind, and costs a norm up to a tenth of its time.
        const bool is_input = external.stored == program_builder_t::no_term;
        if (is_input && host->cycles < costly_cycles) continue;
        const int next_block = static_cast<int>(program_.locations_.size());
        program_.locations_.push_back({.array = array, .is_prefetch = true});
        program_.instructions_[host->instruction].operands.ahead[host->prefetches] = next_block;
        ++host->prefetches;
    }
}

} // namespace graft
