#include "kernels/rows/program_builder.hpp"

#include <algorithm>

#include "kernels/rows/program_assembler.hpp"

namespace graft {

program_builder_t::term_t program_builder_t::define(definition_t definition) {
    definition.operands.result = static_cast<term_t>(terms_.size());
    terms_.push_back(definition);
    return definition.operands.result;
}

program_builder_t::term_t program_builder_t::read(array_kind_t kind, const tensor_t &tensor) {
    for (const definition_t &term : terms_) {
        if (term.external < 0) continue;
        const external_t &known = externals_[term.external];
        if (known.kind == kind && known.tensor.same_place(tensor)) return term.operands.result;
    }
    externals_.push_back({kind, tensor});
    return define({.external = static_cast<int>(externals_.size()) - 1});
}

program_builder_t::term_t program_builder_t::load(const tensor_t &tensor) {
    return read(array_kind_t::memory, tensor);
}

program_builder_t::term_t program_builder_t::tile(int number, const dims_t &dims) {
    return read(array_kind_t::tile, {dnnl_f32, dims, dense_strides(dims), number});
}

program_builder_t::term_t program_builder_t::index(const dims_t &dims, int64_t axis) {
    // With these strides, the offset of an element is its coordinate.
    tensor_t coordinates{dnnl_s32, dims, dims_t(dims.size(), 0)};
    coordinates.strides[axis] = 1;
    return read(array_kind_t::index, coordinates);
}

program_builder_t::term_t program_builder_t::apply(std::string_view operation,
                                                   std::initializer_list<term_t> inputs, float a,
                                                   float b) {
    definition_t definition{.operation = simd::find_operation(operation),
                            .operands = {.a = a, .b = b}};
    GRAFT_ASSERT(definition.operation != nullptr);
    std::ranges::copy(inputs, definition.operands.inputs);
    return define(definition);
}

program_builder_t::term_t program_builder_t::statistic(term_t result, int which) {
    const term_t term = define({.is_implied = true});
    terms_[result].operands.statistics[which] = term;
    return term;
}

void program_builder_t::store(term_t term, const tensor_t &tensor) {
    externals_.push_back({array_kind_t::memory, tensor, term});
}

void program_builder_t::store_rounded(term_t term, const dims_t &dims,
                                      const rounded_source_t &rounded) {
    dims_t whole_blocks = dims;
    whole_blocks.back() = round_up(dims.back(), simd::source_block_depth);
    const tensor_t values{dnnl_f32, dims, dense_strides(whole_blocks), rounded.buffer};
    externals_.push_back({array_kind_t::memory, values, term, rounded.form});
}

void program_builder_t::store_in_tile(term_t term, const dims_t &dims) {
    externals_.push_back({array_kind_t::tile, {dnnl_f32, dims, dense_strides(dims), 0}, term});
}

std::optional<dims_t> program_builder_t::domain() const {
    std::optional<dims_t> dims = dims_t{1};
    for (const external_t &external : externals_)
        if (dims) dims = broadcast(*dims, external.tensor.dims);
    return dims;
}

bool program_builder_t::needs_whole_rows(const dims_t &dims) const {
    const auto is_one_per_row = [&](const external_t &external) {
        const tensor_t &tensor = external.tensor;
        return external.stored != no_term && dims.back() > 1 &&
               (tensor.rank() == 0 || tensor.dim(-1) == 1);
    };
    return std::ranges::any_of(terms_, &definition_t::reads_whole_rows) ||
           std::ranges::any_of(externals_, is_one_per_row);
}

/// Whether every tensor goes on along the outer axis where the inner one ends.
bool program_builder_t::are_one_axis(const dims_t &dims, int64_t outer, int64_t inner) const {
    return std::ranges::all_of(externals_, [&](const external_t &external) {
        const dims_t strides = external.tensor.broadcast_to(dims).strides;
        return strides[outer] == strides[inner] * dims[inner];
    });
}

refusal_t program_builder_t::build(row_program_t &program) const {
    const std::optional<dims_t> dims = domain();
    if (!dims) return "the tensors do not broadcast to one shape";
    if (product(*dims) == 0) return "some tensors are empty and others are not";

    // Follow the output through memory. If a full-sized input runs another way, its fastest axis
    // goes second, so that a block is a small matrix to transpose.
    const auto moving_axes = [&](const external_t &external) {
        dims_t order = external.tensor.broadcast_to(*dims).memory_order();
        std::ranges::stable_partition(order, [&](int64_t axis) { return (*dims)[axis] == 1; });
        return order;
    };
    const auto first_output = std::ranges::find_if(
        externals_, [](const external_t &external) { return external.stored != no_term; });
    const bool has_whole_rows = needs_whole_rows(*dims);
    dims_t order = moving_axes(*first_output);
    if (has_whole_rows) {
        const auto last = std::ranges::find(order, std::ssize(*dims) - 1);
        std::rotate(last, last + 1, order.end());
    }
    for (const external_t &external : externals_) {
        if (external.kind != array_kind_t::memory || external.tensor.size() != product(*dims))
            continue;
        const int64_t fastest = moving_axes(external).back();
        if (fastest == order.back()) continue;
        const auto position = std::ranges::find(order, fastest);
        auto columns = order.end() - 1;
        while (!has_whole_rows && columns - 1 > position &&
               are_one_axis(*dims, columns[-1], *columns))
            --columns;
        // Rows of less than a cache line share it with their neighbours in the output, so those had
        // best be written in turns.
        const int64_t cols = product(permuted(*dims, dims_t(columns, order.end())));
        const int64_t between = product(permuted(*dims, dims_t(position + 1, columns)));
        const bool takes_turns = !has_whole_rows && bytes_of(dnnl_f32, cols) < cache_line &&
                                 program_assembler_t::interleaves((*dims)[fastest], between, cols);
        if (!takes_turns) std::rotate(position, position + 1, columns);
        break;
    }
    using enum program_assembler_t::walk_t;
    return program_assembler_t(*this, program)
        .assemble(*dims, order, has_whole_rows ? whole_rows : any_way);
}

refusal_t program_builder_t::build(row_program_t &program, const dims_t &dims,
                                   const dims_t &order) const {
    if (domain() != dims) return "an operand would enlarge the result";

    return program_assembler_t(*this, program)
        .assemble(dims, order, program_assembler_t::walk_t::tiles);
}

refusal_t build_tile_store(row_program_t &program, const tensor_t &tensor, const dims_t &order,
                           const machine_t &machine) {
    program_builder_t builder(machine);
    builder.store(builder.tile(0, tensor.dims), tensor);
    return builder.build(program, tensor.dims, order);
}

} // namespace graft
