#include "kernels/matmul/rounding.hpp"

#include "kernels/rows/rows_kernel.hpp"

namespace graft {
namespace {

constexpr const char *to_integers = "to_integers";
constexpr const char *to_bf16 = "to_bf16";
/// For a source that is not a value as it stands, and so has blocks of its own.
constexpr int no_value = -1;

/// The dims of the blocks in bytes.
dims_t room_for(dims_t dims, simd::source_form_t form) {
    dims.back() = round_up(dims.back(), simd::source_block_depth) * simd::source_bits(form) / 8;
    return dims;
}

} // namespace

rounded_source_t rounded_source_of(context_t &context, int product, const tensor_t &source,
                                   simd::source_form_t form) {
    const int input = context.graph.nodes[product].inputs[0];
    const bool is_transposed = context.op(product).get<bool>(attr_t::transpose_a);
    const int value = is_transposed ? no_value : input;
    for (const rounded_source_t &known : context.rounded_sources)
        if (known.value == value && known.form == form) return known;

    const bool has_one_use = context.graph.values[input].has_one_reader() &&
                             std::ranges::count(context.graph.nodes[product].inputs, input) == 1;
    return {.value = value,
            .form = form,
            .buffer = context.temporary(dnnl_u8, room_for(source.dims, form)).buffer,
            .replaces_value = has_one_use};
}

tensor_t blocks_of(const rounded_source_t &rounded, const dims_t &dims) {
    return {dnnl_u8, dims, dense_strides(room_for(dims, rounded.form)), rounded.buffer};
}

refusal_t emit_rounding(const context_t &context, kernel_list_t &kernels, const tensor_t &source,
                        const rounded_source_t &rounded) {
    program_builder_t builder(context.machine);
    builder.store_rounded(builder.load(source), source.dims, rounded);
    const char *name = simd::is_in_blocks(rounded.form) ? to_integers : to_bf16;
    return emit<rows_kernel_t>(context, kernels, name, builder);
}

void offer_to_producers(context_t &context, const rounded_source_t &rounded) {
    const bool is_known =
        std::ranges::count(context.rounded_sources, rounded.buffer, &rounded_source_t::buffer) > 0;
    if (rounded.value != no_value && !is_known) context.rounded_sources.push_back(rounded);
}

void drop_repeated_roundings(kernel_list_t &kernels) {
    indices_t written;
    for (auto &kernel : kernels) {
        const std::string_view name = kernel->name();
        const bool rounds = name == to_integers || name == to_bf16;
        if (rounds && contains(written, kernel->writes()[0].buffer)) {
            kernel = nullptr;
            continue;
        }
        for (const access_t &write : kernel->writes())
            written.push_back(write.buffer);
    }
    std::erase(kernels, nullptr);
}

} // namespace graft
