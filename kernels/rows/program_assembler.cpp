#include "kernels/rows/program_assembler.hpp"

#include <algorithm>

namespace graft {
namespace {

using simd::opcode_t;

/// A few registers of this size, and the streams' share of a block, fit in L1. Programs that read
/// whole rows take twice as much, to have several rows whose reductions can overlap.
constexpr int64_t block_floats = 1024;
/// The width of a block that is transposed on the way in or out.
constexpr int64_t transposed_cols = 32;
/// A longer row would push itself out of L1, so it is reduced a block at a time where it can be.
constexpr int64_t longest_whole_row = 8 * block_floats;

double cycles_per_element(opcode_t opcode) {
    switch (opcode) {
    case opcode_t::pow: return 20;
    case opcode_t::log:
    case opcode_t::mish:
    case opcode_t::softplus: return 3;
    case opcode_t::elu:
    case opcode_t::exp:
    case opcode_t::gelu_erf:
    case opcode_t::gelu_tanh:
    case opcode_t::sigmoid:
    case opcode_t::swish:
    case opcode_t::tanh:
    case opcode_t::softmax:
    case opcode_t::log_softmax: return 1.5;
    default: return simd::reads_whole_rows(opcode) ? 0.6 : 0.2;
    }
}

template <class Visit>
void for_each_place(const simd::operands_t &operands, const Visit &visit) {
    for (const int place : {operands.inputs[0], operands.inputs[1], operands.inputs[2],
                            operands.result, operands.statistics[0], operands.statistics[1]})
        if (place >= 0) visit(place);
}

} // namespace

refusal_t program_assembler_t::assemble(const dims_t &dims, const dims_t &order, walk_t walk) {
    const int64_t rows = product(dims) / dims.back();
    for (const auto &[kind, tensor, stored] : source_.externals_) {
        const bool is_output = stored != program_builder_t::no_term;
        const int64_t cols = tensor.rank() == 0 ? 1 : tensor.dim(-1);
        if (is_output && tensor.size() != rows * cols) return "a result is smaller than the others";
        if (kind == stream_t::kind_t::memory)
            (is_output ? program_.writes_ : program_.reads_).emplace_back(tensor);
    }

    lay_out_streams(dims, order, walk);
    choose_block();
    fuse_terms(walk);
    program_.places_.resize(terms_.size());
    program_.instructions_.reserve(terms_.size() + 1);
    for (int term = 0; term < std::ssize(terms_); ++term)
        emit_term(term);
    for (int stream = 0; stream < std::ssize(source_.externals_); ++stream)
        if (source_.externals_[stream].stored != program_builder_t::no_term) emit_store(stream);
    allocate_registers();
    // A row in several blocks has its results written before all of it is read.
    if (!reduces_in_blocks_) find_inplace_pairs();
    assign_prefetches();
    return nullptr;
}

void program_assembler_t::lay_out_streams(const dims_t &dims, const dims_t &order, walk_t walk) {
    auto &streams = program_.streams_;
    streams.reserve(source_.externals_.size());
    small_vector_t<dims_t *> stride_lists;
    for (const auto &[kind, tensor, stored] : source_.externals_) {
        streams.push_back({kind, tensor.buffer, tensor.offset, bits_of(tensor.type),
                           permuted(tensor.broadcast_to(dims).strides, order)});
        stride_lists.push_back(&streams.back().outer_strides);
    }
    // A tile's rows are whatever the program's are, so they never stand in the way of merging.
    for (stream_t &stream : streams)
        if (stream.kind == stream_t::kind_t::tile)
            stream.outer_strides = dense_strides(permuted(dims, order));

    dims_t &outer = program_.outer_dims_ = permuted(dims, order);
    const auto merge = [&] { merge_axes(outer, {stride_lists.data(), stride_lists.size()}); };
    const auto take_last_axis = [&](int64_t stream_t::*stride) -> int64_t {
        if (outer.empty()) return 1;
        const int64_t size = outer.back();
        outer.pop_back();
        for (stream_t &stream : streams) {
            stream.*stride = size == 1 ? 0 : stream.outer_strides.back();
            stream.outer_strides.pop_back();
        }
        return size;
    };
    if (walk == walk_t::any_way) merge();
    program_.cols_ = take_last_axis(&stream_t::col_stride);
    merge();
    program_.inner_rows_ = take_last_axis(&stream_t::row_stride);
    program_.rows_ = program_.inner_rows_ * product(outer);
    program_.whole_rows_ = walk == walk_t::whole_rows;
}

/// Whether no element of a row needs to know the whole row, as it does in a softmax or a norm.
bool program_assembler_t::can_reduce_in_blocks() const {
    struct facts_t {
        bool is_wide = false;
        bool follows_reduction = false;
    };
    small_vector_t<facts_t, 12> facts(terms_.size());
    for (size_t term = 0; term < terms_.size(); ++term) {
        const auto &definition = terms_[term];
        facts_t &own = facts[term];
        own.is_wide = definition.external >= 0 && !place_in(definition.external).narrow;
        for (const int input : definition.operands.inputs) {
            if (input < 0) continue;
            own.is_wide |= facts[input].is_wide;
            own.follows_reduction |= facts[input].follows_reduction;
        }
        if (own.is_wide && own.follows_reduction) return false;
        if (!simd::reads_whole_rows(definition.opcode)) continue;
        if (!simd::is_reduction(definition.opcode)) return false;
        own = {.is_wide = false, .follows_reduction = true};
    }
    return true;
}

void program_assembler_t::choose_block() {
    reduces_in_blocks_ =
        program_.whole_rows_ && program_.cols_ > longest_whole_row && can_reduce_in_blocks();
    if (reduces_in_blocks_) {
        program_.block_cols_ = program_.block_floats_ = 2 * block_floats;
        return;
    }
    const bool transposes = std::ranges::any_of(program_.streams_, [](const stream_t &stream) {
        return stream.col_stride > 1 && stream.row_stride == 1;
    });
    const int64_t cols = program_.cols_;
    const int64_t limit = transposes ? transposed_cols : block_floats;
    program_.block_cols_ =
        program_.whole_rows_ ? cols : std::min(cols, even_block(cols, limit, 32));
    program_.block_floats_ =
        std::max(program_.block_cols_, std::min(block_floats * (program_.whole_rows_ ? 2 : 1),
                                                program_.inner_rows_ * cols));
}

program_assembler_t::place_t program_assembler_t::place_in(int stream) const {
    // A row op has to see all of a row, even if its stride is zero.
    const tensor_t &tensor = source_.externals_[stream].tensor;
    const bool is_spelled_out = program_.whole_rows_ && tensor.rank() > 0 && tensor.dim(-1) > 1;
    return {.stream = stream,
            .narrow = program_.streams_[stream].col_stride == 0 && !is_spelled_out,
            .invariant = program_.streams_[stream].row_stride == 0};
}

/// Whether instructions can work right on the stream's memory.
bool program_assembler_t::is_direct(int stream) const {
    const stream_t &found = program_.streams_[stream];
    return found.kind != stream_t::kind_t::index && found.element_bits == 32 &&
           (found.col_stride == 1 || place_in(stream).narrow);
}

/// A product that only a sum or a mean needs is not worth a pass of its own, and nor is the Sigmoid
/// of a Swish.
void program_assembler_t::fuse_terms(walk_t walk) {
    indices_t uses(terms_.size(), 0);
    for (const auto &external : source_.externals_)
        if (external.stored >= 0) ++uses[external.stored];
    for (const auto &term : terms_)
        for (const int input : term.operands.inputs)
            if (input >= 0) ++uses[input];

    for (auto &[external, opcode, operands, is_implied] : terms_) {
        int (&inputs)[3] = operands.inputs;
        const auto is_own_product = [&](int term) {
            return terms_[term].opcode == opcode_t::multiply && uses[term] == 1;
        };
        for (const int side : {0, 1}) {
            const int gate = inputs[side], gated = inputs[1 - side];
            if (opcode != opcode_t::multiply || terms_[gate].opcode != opcode_t::sigmoid ||
                uses[gate] != 1 || terms_[gate].operands.inputs[0] != gated)
                continue;
            terms_[gate].is_implied = true;
            opcode = opcode_t::swish;
            inputs[0] = gated;
            inputs[1] = -1;
        }
        if (opcode == opcode_t::add && is_own_product(inputs[1])) std::swap(inputs[0], inputs[1]);
        // A lone division stays correctly rounded. Here the operands are rounded results already.
        if (opcode == opcode_t::divide && (walk == walk_t::tiles || terms_[inputs[1]].external < 0))
            opcode = opcode_t::divide_by_row;
        if (inputs[0] < 0 || !is_own_product(inputs[0])) continue;

        auto &factors = terms_[inputs[0]];
        const int left = factors.operands.inputs[0], right = factors.operands.inputs[1];
        if (opcode == opcode_t::add) {
            opcode = opcode_t::multiply_add;
            inputs[2] = std::exchange(inputs[1], right);
        } else if (opcode == opcode_t::reduce_mean && left == right) {
            opcode = opcode_t::reduce_mean_square;
        } else {
            continue;
        }
        inputs[0] = left;
        factors.is_implied = true;
    }
}

void program_assembler_t::emit_term(int term) {
    const auto &[stream, opcode, operands, is_implied] = terms_[term];
    auto &places = program_.places_;
    if (is_implied) return;
    if (stream >= 0) {
        places[term] = place_in(stream);
        program_.cycles_per_element_ += cycles_per_element(opcode_t::copy);
        if (is_direct(stream)) return;
        places[term].stream = -1;
        emit_transfer(stream, term, false);
        return;
    }

    place_t result{.narrow = true, .invariant = true};
    for (const int input : operands.inputs) {
        if (input < 0) continue;
        result.narrow &= places[input].narrow;
        result.invariant &= places[input].invariant;
    }
    places[term] = result;
    emit_compute(opcode, operands);
    places[term].narrow |= simd::is_reduction(opcode);
    for (const int statistic : operands.statistics)
        if (statistic >= 0) places[statistic] = {.narrow = true, .invariant = result.invariant};
}

void program_assembler_t::emit_compute(opcode_t opcode, const simd::operands_t &operands) {
    const place_t &result = program_.places_[operands.result];
    program_.instructions_.push_back({.operands = operands,
                                      .compute = simd::block_op_for(opcode),
                                      .one_row = result.invariant,
                                      .one_col = result.narrow});
    if (result.narrow) return;
    if (reduces_in_blocks_ && simd::is_reduction(opcode)) {
        program_.instructions_.back().kind = instruction_t::kind_t::reduce;
        program_.instructions_.back().reducer = static_cast<int>(program_.reducers_.size());
        program_.reducers_.push_back(simd::reducer_for(opcode));
    }
    program_.cycles_per_element_ += cycles_per_element(opcode);
    if (!result.invariant || program_.inner_rows_ == 1)
        if (!simd::is_reduction(opcode))
            costs_.emplace_back(cycles_per_element(opcode),
                                static_cast<int>(program_.instructions_.size()) - 1);
}

void program_assembler_t::emit_transfer(int stream, int place, bool is_store) {
    const auto &external = source_.externals_[stream];
    const simd::converter_t converter = simd::converter_for(external.tensor.type);
    const bool is_index = external.kind == stream_t::kind_t::index;
    program_.instructions_.push_back(
        {.kind = is_index ? instruction_t::kind_t::index : instruction_t::kind_t::transfer,
         .operands = {.result = place},
         .transfer = is_store ? converter.store : converter.load,
         .stream = stream,
         .one_row = place_in(stream).invariant,
         .one_col = place_in(stream).narrow});
    program_.cycles_per_element_ += program_.streams_[stream].col_stride > 1 ? 0.8 : 0.2;
}

int program_assembler_t::emit_copy(int from, const place_t &to) {
    const int copy = static_cast<int>(program_.places_.size());
    program_.places_.push_back(to);
    emit_compute(opcode_t::copy, {.result = copy, .inputs = {from, -1, -1}});
    return copy;
}

void program_assembler_t::emit_store(int stream) {
    int term = source_.externals_[stream].stored;
    const place_t from = program_.places_[term], to = place_in(stream);
    if (!is_direct(stream)) {
        if (from.narrow && !to.narrow) term = emit_copy(term, {.invariant = from.invariant});
        emit_transfer(stream, term, true);
        return;
    }
    // Best of all, the value is computed where it has to go. A tile may be overwritten only by the
    // last instruction, as it is an input too.
    const bool is_last =
        !program_.instructions_.empty() && program_.instructions_.back().operands.result == term;
    if (from.stream < 0 && from.narrow == to.narrow && from.invariant == to.invariant &&
        (is_last || program_.streams_[stream].kind != stream_t::kind_t::tile))
        program_.places_[term] = to;
    else
        emit_copy(term, to);
}

void program_assembler_t::allocate_registers() {
    auto &places = program_.places_;
    small_vector_t<const instruction_t *, 16> last_uses(places.size());
    for (const instruction_t &instruction : program_.instructions_)
        for_each_place(instruction.operands, [&](int place) { last_uses[place] = &instruction; });

    indices_t spare;
    for (const instruction_t &instruction : program_.instructions_) {
        const simd::operands_t &operands = instruction.operands;
        place_t &result = places[operands.result];
        const auto dies = [&](int place) {
            return places[place].stream < 0 && last_uses[place] == &instruction;
        };
        // Overwriting an input of the same form touches no new cache lines.
        for (const int input : operands.inputs)
            if (input >= 0 && dies(input) && result.stream < 0 &&
                places[input].narrow == result.narrow &&
                places[input].invariant == result.invariant)
                result.reg = places[input].reg;
        for_each_place(operands, [&](int place) {
            if (places[place].stream >= 0 || places[place].reg >= 0) return;
            if (spare.empty()) spare.push_back(program_.registers_++);
            places[place].reg = spare.back();
            spare.pop_back();
            program_.has_wide_registers_ |= !places[place].narrow;
        });
        for_each_place(operands, [&](int place) {
            if (dies(place) && (places[place].reg != result.reg || dies(operands.result)))
                add_once(spare, places[place].reg);
        });
    }
}

/// An input and an output with one layout can be one buffer if, within a block, the input is last
/// read no later than the output is written.
void program_assembler_t::find_inplace_pairs() {
    const auto &externals = source_.externals_;
    const int count = static_cast<int>(externals.size());
    indices_t first_use(count, -1), last_use(count, -1);
    for (int step = 0; step < std::ssize(program_.instructions_); ++step) {
        const auto use = [&](int stream) {
            if (stream < 0) return;
            if (first_use[stream] < 0) first_use[stream] = step;
            last_use[stream] = step;
        };
        use(program_.instructions_[step].stream);
        for_each_place(program_.instructions_[step].operands,
                       [&](int place) { use(program_.places_[place].stream); });
    }

    const auto is_sole_view = [&](const program_builder_t::external_t &external) {
        return external.kind == stream_t::kind_t::memory &&
               std::ranges::count_if(externals, [&](const auto &other) {
                   return other.kind == external.kind &&
                          other.tensor.buffer == external.tensor.buffer;
               }) == 1;
    };
    for (int output = 0; output < count; ++output) {
        if (externals[output].stored < 0 || !is_sole_view(externals[output])) continue;
        for (int input = 0; input < count; ++input) {
            const tensor_t &from = externals[input].tensor, &to = externals[output].tensor;
            if (externals[input].stored < 0 && last_use[input] <= first_use[output] &&
                !from.constant && from.same_layout(to) && is_sole_view(externals[input]))
                program_.inplace_pairs_.push_back({from.buffer, to.buffer});
        }
    }
}

/// Run a block at a time, a program would leave memory idle while it computes and wait for it
/// afterwards. So the longest instructions fetch the next block of each stream that is too large to
/// be in L2 already.
void program_assembler_t::assign_prefetches() {
    constexpr int64_t least_elements = 64 * 1024;
    std::ranges::sort(costs_, std::greater());
    size_t slot = 0;
    for (int stream = 0; stream < std::ssize(program_.streams_) && slot < 2 * costs_.size();
         ++stream) {
        const auto &external = source_.externals_[stream];
        if (external.kind != stream_t::kind_t::memory || !is_direct(stream) ||
            place_in(stream).narrow || external.tensor.size() < least_elements)
            continue;
        // An instruction that is much longer than the next takes two.
        const bool in_pairs = costs_.size() == 1 || costs_[0].first > 3 * costs_[1].first;
        const size_t taker = in_pairs ? slot / 2 : slot % costs_.size();
        int (&ahead)[2] = program_.instructions_[costs_[taker].second].operands.ahead;
        ahead[ahead[0] < 0 ? 0 : 1] = static_cast<int>(program_.places_.size());
        program_.places_.push_back({.stream = stream, .ahead = true});
        ++slot;
    }
}

} // namespace graft
