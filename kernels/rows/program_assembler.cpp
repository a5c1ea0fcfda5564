#include "kernels/rows/program_assembler.hpp"

#include <algorithm>
#include <bit>

#include "kernels/rows/term_fusion.hpp"

namespace graft {
namespace {

/// The width of a block that is transposed on the way in or out. Other blocks are a multiple of it
/// wide, and so whole vectors.
constexpr int64_t transposed_cols = 32;

/// To load or store an element of an array, and to convert it besides if it is contiguous or not.
constexpr double cycles_per_access = 0.2;
constexpr double cycles_per_scattered_access = 0.8;

} // namespace

refusal_t program_assembler_t::assemble(const dims_t &dims, const dims_t &order, walk_t walk) {
    const int64_t rows = product(dims) / dims.back();
    indices_t stored_terms;
    for (const auto &[kind, tensor, stored, form] : source_.externals_) {
        const bool is_output = stored != program_builder_t::no_term;
        const int64_t cols = tensor.rank() == 0 ? 1 : tensor.dim(-1);
        if (is_output && tensor.size() != rows * cols) return "a result is smaller than the others";
        if (is_output) stored_terms.push_back(stored);
        if (kind != array_t::kind_t::memory) continue;
        accesses_t &accesses = is_output ? program_.writes_ : program_.reads_;
        access_t &access = accesses.emplace_back(tensor);
        if (form == simd::source_form_t::f32) continue;
        access.bytes =
            rows * round_up(cols, simd::source_block_depth) * simd::source_bits(form) / 8;
        program_.stores_blocks_ = true;
    }

    lay_out_arrays(dims, order, walk);
    for (size_t array = 0; array < program_.arrays_.size(); ++array)
        if (source_.externals_[array].is_rounded() && program_.arrays_[array].col_stride != 1)
            return "a rounded source would be written across its rows";
    // Rows of a vector or two are mostly their ragged ends.
    constexpr int64_t short_row = 16;
    joins_rows_ = walk == walk_t::any_way && !program_.stores_blocks_ &&
                  program_.cols_ < short_row && program_.inner_rows_ >= short_row;
    choose_block();
    program_.col_unit_ = program_.whole_rows_ ? program_.cols_ : program_.block_cols_;
    const int64_t block_rows =
        std::min(program_.block_floats_ / program_.block_cols_, program_.inner_rows_);
    program_.row_unit_ = program_.interleaved_ * (transposes() ? block_rows : 1);
    fuse_terms(terms_, stored_terms, walk == walk_t::tiles);

    program_.locations_.resize(terms_.size());
    program_.instructions_.reserve(terms_.size() + 1);
    for (int term = 0; term < std::ssize(terms_); ++term)
        emit_term(term);
    for (int array = 0; array < std::ssize(source_.externals_); ++array)
        if (source_.externals_[array].stored != program_builder_t::no_term) emit_store(array);
    if (program_.reducers_.empty()) program_.can_share_rows_ = false;

    allocate_registers();
    // A row in several blocks has its results written before all of it is read.
    if (!reduces_in_blocks_) find_inplace_pairs();
    assign_prefetches();
    return nullptr;
}

/// Makes an array of each tensor. Axes merge where the strides of all arrays allow it. The last one
/// is then the columns, the one before it the inner rows, and the others are the outer dims.
void program_assembler_t::lay_out_arrays(const dims_t &dims, const dims_t &order, walk_t walk) {
    dims_t &outer = program_.outer_dims_;
    outer = permuted(dims, order);

    auto &arrays = program_.arrays_;
    arrays.reserve(source_.externals_.size());
    small_vector_t<dims_t *> stride_lists;
    for (const auto &[kind, tensor, stored, form] : source_.externals_) {
        // A tile's rows are whatever the program's are, so they never stand in the way of merging.
        const dims_t strides = kind == array_t::kind_t::tile
                                   ? dense_strides(outer)
                                   : permuted(tensor.broadcast_to(dims).strides, order);
        const int64_t bits =
            form == simd::source_form_t::f32 ? bits_of(tensor.type) : simd::source_bits(form);
        arrays.push_back({kind, tensor.buffer, tensor.offset, bits, strides});
        stride_lists.push_back(&arrays.back().outer_strides);
    }

    const auto merge = [&] { merge_axes(outer, {stride_lists.data(), stride_lists.size()}); };
    const auto take_last_axis = [&](int64_t array_t::*stride) -> int64_t {
        if (outer.empty()) return 1;
        const int64_t size = outer.back();
        outer.pop_back();
        for (array_t &array : arrays) {
            array.*stride = size == 1 ? 0 : array.outer_strides.back();
            array.outer_strides.pop_back();
        }
        return size;
    };
    if (walk == walk_t::any_way) merge();
    program_.cols_ = take_last_axis(&array_t::col_stride);
    merge();
    // A block stays within one outer index. Rather than be tiny, it takes a longer axis for its
    // rows.
    int64_t inside = outer.empty() ? 1 : outer.back();
    for (auto axis = std::ssize(outer) - 2; walk == walk_t::any_way && axis >= 0; --axis) {
        if (!interleaves(outer[axis], inside, program_.cols_)) {
            inside *= outer[axis];
            continue;
        }
        program_.interleaved_ = inside;
        stride_lists.push_back(&outer);
        for (dims_t *list : stride_lists)
            std::rotate(list->begin() + axis, list->begin() + axis + 1, list->end());
        break;
    }
    program_.inner_rows_ = take_last_axis(&array_t::row_stride);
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
        own.is_wide = definition.external >= 0 && !location_in(definition.external).narrow;
        for (const int input : definition.operands.inputs) {
            if (input < 0) continue;
            own.is_wide |= facts[input].is_wide;
            own.follows_reduction |= facts[input].follows_reduction;
        }
        if (own.is_wide && own.follows_reduction) return false;
        if (!definition.reads_whole_rows()) continue;
        if (definition.operation->reducer == nullptr) return false;
        own = {.is_wide = false, .follows_reduction = true};
    }
    return true;
}

bool program_assembler_t::transposes() const {
    return std::ranges::any_of(program_.arrays_, [](const array_t &array) {
        return array.col_stride > 1 && array.row_stride == 1;
    });
}

void program_assembler_t::choose_block() {
    // A few registers of this size, and the arrays' share of a block, fit in L1. A power of two
    // divides the usual lengths of rows.
    const int64_t l1_floats = source_.machine_.l1_floats();
    const auto usual_floats = static_cast<int64_t>(std::bit_floor<uint64_t>(l1_floats / 8));
    // Whole rows take twice as much, to have several rows whose reductions can overlap.
    const int64_t wanted_floats = program_.whole_rows_ ? 2 * usual_floats : usual_floats;
    const int64_t cols = program_.cols_;

    // A row that would push itself out of L1 is reduced a block at a time where it can be.
    reduces_in_blocks_ = program_.whole_rows_ && cols > l1_floats && can_reduce_in_blocks();
    program_.can_share_rows_ = reduces_in_blocks_;
    if (reduces_in_blocks_) {
        program_.block_cols_ = wanted_floats;
        program_.block_floats_ = wanted_floats;
        return;
    }

    // A block that is transposed is about square, as far as it has the rows for that.
    const int64_t max_cols = transposes()
                                 ? std::max(transposed_cols, usual_floats / program_.inner_rows_)
                                 : usual_floats;
    program_.block_cols_ =
        program_.whole_rows_ ? cols : std::min(cols, even_block(cols, max_cols, transposed_cols));
    // To transpose whole rows, a block has a cache line of each column, as far as L2 allows.
    constexpr int64_t line_rows = cache_line / sizeof(float);
    const int64_t tall_floats = std::min(line_rows * cols, source_.machine_.l2_block_floats());
    const int64_t floats =
        transposes() && program_.whole_rows_ ? std::max(wanted_floats, tall_floats) : wanted_floats;
    if (program_.interleaved_ > 1) {
        // The lines of a block have to stay in L1 for all its turns.
        const int64_t rows =
            round_up(ceil_div(2 * usual_floats, cols * program_.interleaved_), transposed_cols);
        program_.block_floats_ = std::min(rows, program_.inner_rows_) * program_.block_cols_;
        return;
    }
    const int64_t all_floats = program_.inner_rows_ * program_.block_cols_;
    // A few rows are not cut for the sake of a few more floats.
    const bool takes_all_rows = transposes() && all_floats <= 2 * floats;
    program_.block_floats_ =
        takes_all_rows
            ? all_floats
            : std::max(program_.block_cols_, std::min(floats, program_.inner_rows_ * cols));
}

program_assembler_t::location_t program_assembler_t::location_in(int array) const {
    if (joins_rows_) {
        const array_t &found = program_.arrays_[array];
        const bool is_scalar = found.col_stride == 0 && found.row_stride == 0;
        return {.array = array, .narrow = is_scalar, .invariant = is_scalar};
    }
    // A row op has to see all of a row, even if its stride is zero.
    const tensor_t &tensor = source_.externals_[array].tensor;
    const bool is_spelled_out = program_.whole_rows_ && tensor.rank() > 0 && tensor.dim(-1) > 1;
    return {.array = array,
            .narrow = program_.arrays_[array].col_stride == 0 && !is_spelled_out,
            .invariant = program_.arrays_[array].row_stride == 0};
}

/// Whether instructions can work right on the array's memory.
bool program_assembler_t::is_direct(int array) const {
    const array_t &found = program_.arrays_[array];
    if (joins_rows_ && found.row_stride != program_.cols_ && !location_in(array).narrow)
        return false;
    return found.kind != array_t::kind_t::index && found.element_bits == 32 &&
           (found.col_stride == 1 || location_in(array).narrow);
}

void program_assembler_t::emit_term(int term) {
    const auto &[array, operation, operands, is_implied] = terms_[term];
    auto &locations = program_.locations_;
    if (is_implied) return;
    if (array >= 0) {
        locations[term] = location_in(array);
        program_.cycles_per_element_ += cycles_per_access;
        if (is_direct(array)) return;
        locations[term].array = -1;
        emit_transfer(array, term, false);
        return;
    }

    location_t result{.narrow = true, .invariant = true};
    for (const int input : operands.inputs) {
        if (input < 0) continue;
        result.narrow &= locations[input].narrow;
        result.invariant &= locations[input].invariant;
        result.follows_reduction |= locations[input].follows_reduction;
    }
    locations[term] = result;
    emit_compute(*operation, operands);

    if (operation->reducer != nullptr && !result.narrow) {
        locations[term].narrow = true;
        locations[term].follows_reduction = reduces_in_blocks_;
    }
    for (const int statistic : operands.statistics)
        if (statistic >= 0) locations[statistic] = {.narrow = true, .invariant = result.invariant};
}

void program_assembler_t::emit_compute(const simd::operation_t &operation,
                                       const simd::operands_t &operands) {
    const location_t &result = program_.locations_[operands.result];
    const int index = static_cast<int>(program_.instructions_.size());
    instruction_t &instruction = program_.instructions_.emplace_back(
        instruction_t{.operands = operands,
                      .compute = operation.run,
                      .one_row = result.invariant,
                      .one_col = result.narrow,
                      .follows_reduction = result.follows_reduction});
    if (result.narrow) return;

    program_.cycles_per_element_ += operation.cycles_per_element;
    const bool runs_on_every_row = !result.invariant || program_.inner_rows_ == 1;
    if (operation.reducer == nullptr) {
        if (runs_on_every_row) prefetch_hosts_.push_back({index, operation.cycles_per_element});
    } else if (reduces_in_blocks_) {
        instruction.kind = instruction_t::kind_t::reduce;
        instruction.reducer = static_cast<int>(program_.reducers_.size());
        program_.reducers_.push_back(*operation.reducer);
    }
}

void program_assembler_t::emit_transfer(int array, int location, bool is_store) {
    const auto &external = source_.externals_[array];
    simd::converter_t converter = simd::converter_for(external.tensor.type);
    if (external.is_rounded()) converter.store = simd::rounder_for(external.form);
    const bool is_index = external.kind == array_t::kind_t::index;
    program_.instructions_.push_back(
        {.kind = is_index ? instruction_t::kind_t::index : instruction_t::kind_t::transfer,
         .operands = {.result = location},
         .transfer = is_store ? converter.store : converter.load,
         .array = array,
         .one_row = location_in(array).invariant,
         .one_col = location_in(array).narrow,
         .follows_reduction = program_.locations_[location].follows_reduction});
    const bool is_scattered = program_.arrays_[array].col_stride > 1;
    program_.cycles_per_element_ += is_scattered ? cycles_per_scattered_access : cycles_per_access;
}

/// Returns the number of the new location.
int program_assembler_t::emit_copy(int from, location_t to) {
    const int copy = static_cast<int>(program_.locations_.size());
    to.follows_reduction = program_.locations_[from].follows_reduction;
    program_.locations_.push_back(to);
    emit_compute(*simd::find_operation("copy"), {.result = copy, .inputs = {from, -1, -1}});
    return copy;
}

void program_assembler_t::emit_store(int array) {
    const int term = source_.externals_[array].stored;
    const location_t from = program_.locations_[term];
    location_t to = location_in(array);
    to.follows_reduction = from.follows_reduction;
    // Every part of a shared row would write this one value.
    if (to.narrow && !from.follows_reduction) program_.can_share_rows_ = false;

    if (!is_direct(array)) {
        // A value that is one for each row is first spread along the row, in a register.
        const bool needs_spreading = from.narrow && !to.narrow;
        const int stored = needs_spreading ? emit_copy(term, {.invariant = from.invariant}) : term;
        emit_transfer(array, stored, true);
        return;
    }
    // Best of all, the value is computed where it has to go. A tile may be overwritten only by the
    // last instruction, as it is an input too.
    const auto &instructions = program_.instructions_;
    const bool is_last = !instructions.empty() && instructions.back().operands.result == term;
    const bool is_tile = program_.arrays_[array].kind == array_t::kind_t::tile;
    const bool has_same_form = from.narrow == to.narrow && from.invariant == to.invariant;
    if (from.array < 0 && has_same_form && (is_last || !is_tile))
        program_.locations_[term] = to;
    else
        emit_copy(term, to);
}

} // namespace graft
