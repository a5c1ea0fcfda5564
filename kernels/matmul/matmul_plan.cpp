// The compile half of matmul_kernel_t.
#include <algorithm>

#include "graph/shapes.hpp"
#include "kernels/matmul/matmul_kernel.hpp"
#include "kernels/matmul/weights_packer.hpp"
#include "kernels/rows/region.hpp"

namespace graft {
namespace {

tensor_t batches_of(const tensor_t &matrices) {
    return matrices.sliced(-1).sliced(-1);
}

bool matrices_begin_on_bytes(const tensor_t &matrices) {
    const tensor_t batches = batches_of(matrices);
    return std::ranges::all_of(batches.broadcast_to(batches.dims).strides, [&](int64_t stride) {
        return stride * bits_of(matrices.type) % 8 == 0;
    });
}

/// What split-K may cut at: a whole number of the blocks that A is held in, and of words of codes.
int64_t depth_unit_of(arithmetic_t arithmetic) {
    const bool is_in_pairs =
        arithmetic == arithmetic_t::exact_pairs || arithmetic == arithmetic_t::rounded_pairs;
    return is_in_pairs ? simd::pair_block_t::depth : 4 * simd::byte_block_t::depth;
}

/// Bringing it in, and decoding it if it is a code, which takes about two multiply-adds.
double cycles_per_weight(data_type_t type) {
    const double fetching = static_cast<double>(bits_of(type)) / 8 * cycles_per_byte;
    return is_float(type) ? fetching : fetching + 2 * cycles_per_multiply_add;
}

} // namespace

const char *matmul_kernel_t::name() const {
    return weights_.size() > 1 ? "gated_matmul" : "matmul";
}

refusal_t matmul_kernel_t::compile_impl(const context_t &context) {
    indices_t products;
    indices_t epilogue = nodes_;
    for (const int node : nodes_) {
        if (context.op(node).kind != kind_t::MatMul) continue;
        const weight_source_t source = trace_weights(context.graph, nodes_, node);
        if (const refusal_t refusal = add_weights(context, node, source)) return refusal;
        products.push_back(node);
        remove_from(epilogue, node);
        for (const int maker : source.ops)
            remove_from(epilogue, maker);

        if (context.output(node).dims != context.output(products[0]).dims ||
            context.input(node, 1).rank() != context.input(products[0], 1).rank())
            return "the products differ in shape";
    }
    if (context.output(products[0]).empty()) return "the product is empty";
    depth_ = source_.dim(-1);
    cols_ = weights_[0].tensor.dim(-1);
    if (const refusal_t refusal = compile_epilogue(context, products, epilogue)) return refusal;
    fold_batches(*broadcast(batches_of(source_).dims, batches_of(weights_[0].tensor).dims));

    will_read(source_);
    will_access(epilogue_.reads(), epilogue_.writes());

    direct_ = make_variant(false, context.machine);
    // A few columns would mostly be padding in a panel.
    const auto is_worth_packing = [&](const weights_t &weights) {
        return weights.tensor.constant && 2 * cols_ >= panel_cols();
    };
    if (std::ranges::all_of(weights_, is_worth_packing)) {
        cached_ = make_variant(true, context.machine);
        const int readers = cached_.tiling.loop().split.workers;
        for (const weights_t &weights : weights_)
            will_pack(std::make_unique<weights_packer_t>(weights.tensor), readers);
    }
    reserve_buffers();
    return nullptr;
}

refusal_t matmul_kernel_t::add_weights(const context_t &context, int product,
                                       const weight_source_t &source) {
    const op_t &op = context.op(product);
    const tensor_t &given = context.tensors[source.value];
    weights_t &weights = weights_.emplace_back(right_matrix(op, given));
    will_read(weights.tensor);
    if (!source.is_quantized()) return nullptr;

    if (given.rank() < 2) return "quantized weights are a vector";
    if (given.empty()) return "the product is empty";
    if (!matrices_begin_on_bytes(weights.tensor))
        return "a matrix of 4-bit weights begins mid-byte";

    quantization_t quantization = quantization_of(context, source.dequantizer());
    bool is_shared = true;
    quantization.rearrange([&](const tensor_t &tensor) {
        tensor_t matrix = right_matrix(op, tensor);
        is_shared &= batches_of(matrix).size() == 1;
        while (matrix.rank() > 2)
            matrix = matrix.sliced(0);
        return matrix;
    });
    if (!is_shared) return "each matrix of the weights has scales of its own";
    will_read(quantization.scales);
    if (quantization.zero_points) will_read(*quantization.zero_points);
    weights.decoder =
        std::make_shared<decoder_t>(matrix_t::of(weights.tensor), quantization, arithmetic_);
    return nullptr;
}

refusal_t matmul_kernel_t::compile_epilogue(const context_t &context, const indices_t &products,
                                            const indices_t &epilogue) {
    // Weights of rank 1 leave the result without its axis of columns.
    const bool lacks_columns = context.input(products[0], 1).rank() == 1;
    dims_t dims = context.output(products[0]).dims;
    if (lacks_columns) dims.push_back(1);

    program_builder_t builder(context.machine);
    region_t region(context, builder);
    for (int index = 0; index < std::ssize(products); ++index) {
        const int node = products[index];
        region_t::term_t term = builder.tile(index, dims);
        if (context.graph.nodes[node].inputs.size() > 2) {
            tensor_t bias = without_leading_ones(context.input(node, 2));
            if (lacks_columns) bias = bias.unsqueezed(bias.rank());
            term = builder.apply("add", {term, builder.load(bias)});
        }
        region.define(context.graph.nodes[node].outputs[0], term, lacks_columns);
    }
    for (const int node : epilogue)
        if (const refusal_t refusal = region.add(node)) return refusal;
    region.store_results(span_of(nodes_));
    return builder.build(epilogue_, dims, identity_order(std::ssize(dims)));
}

/// Batch axes that only the source has become more rows, where its strides allow.
void matmul_kernel_t::fold_batches(const dims_t &batches) {
    const auto strides_over_rows = [&](const tensor_t &tensor, int64_t row_stride) {
        dims_t strides = tensor.broadcast_to(batches).strides;
        strides.push_back(row_stride);
        return strides;
    };
    batch_dims_ = batches;
    batch_dims_.push_back(source_.dim(-2));
    source_batch_strides_ = strides_over_rows(batches_of(source_), source_.stride(-2));
    small_vector_t<dims_t *> lists = {&source_batch_strides_};
    for (weights_t &weights : weights_) {
        weights.batch_strides = strides_over_rows(batches_of(weights.tensor), 0);
        weights.packed_batch_strides =
            strides_over_rows(weights_packer_t::packed_batches(weights.tensor), 0);
        lists.insert(lists.end(), {&weights.batch_strides, &weights.packed_batch_strides});
    }
    merge_axes(batch_dims_, {lists.data(), lists.size()});

    rows_ = 1;
    const auto is_shared = [](const weights_t &weights) {
        return weights.packed_batch_strides.back() == 0;
    };
    if (batch_dims_.empty() || !std::ranges::all_of(weights_, is_shared)) return;
    rows_ = batch_dims_.back();
    source_stride_ = source_batch_strides_.back();
    batch_dims_.pop_back();
}

matmul_kernel_t::variant_t matmul_kernel_t::make_variant(bool is_packed, const machine_t &machine) {
    variant_t variant{.is_packed = is_packed};
    product_work_t work{.batches = product(batch_dims_),
                        .rows = rows_,
                        .cols = cols_,
                        .depth = depth_,
                        .depth_unit = depth_unit_of(arithmetic_),
                        .cycles_per_source = sizeof(float) * cycles_per_byte,
                        .cycles_per_result = epilogue_.cycles_per_element()};
    for (const weights_t &weights : weights_) {
        const matrix_t matrix = matrix_t::of(weights.tensor);
        const gemm_t::route_t route =
            is_packed ? gemm_t::route_t::packed : gemm_t::direct_route(matrix, rows_, machine);
        variant.gemms.emplace_back(route, matrix, rows_, machine, weights.decoder);
        work.cycles_per_term += cycles_per_multiply_add;
        work.cycles_per_weight += cycles_per_weight(matrix.type);
    }
    work.best_cols = variant.gemms[0].block_cols();
    variant.tiling = tiling_t(work, machine);

    const auto when = is_packed ? step_t::when_t::if_packed : step_t::when_t::unless_packed;
    will_run(name(), variant.tiling.loop(), when);
    if (variant.tiling.k_parts() > 1) will_run("split-K sums", variant.tiling.reduction(), when);
    return variant;
}

/// Enough for either variant, since only execute knows which one runs.
void matmul_kernel_t::reserve_buffers() {
    int workers = 1;
    int64_t slots = 1;
    int64_t tile_bytes = 0;
    int64_t gemm_bytes = 0;
    for (const variant_t *variant : {&direct_, &cached_}) {
        const tiling_t &tiling = variant->tiling;
        const split_t split = tiling.loop().split;
        workers = std::max(workers, split.workers);
        slots = std::max(slots, tiling.k_parts() > 1 ? split.tasks : split.workers);
        tile_bytes = std::max(tile_bytes, bytes_of(dnnl_f32, tiling.tile_floats()));
        for (const gemm_t &gemm : variant->gemms)
            gemm_bytes = std::max(gemm_bytes, gemm.scratch_bytes());
    }
    tiles_ = reserve_scratch(tile_bytes * std::ssize(weights_), static_cast<int>(slots));
    if (depth_ > max_single_run) run_tile_ = reserve_scratch(tile_bytes, workers);
    gemm_scratch_ = reserve_scratch(gemm_bytes, workers);
    epilogue_scratch_ = reserve_scratch(epilogue_.scratch_bytes(), workers);
}

inplace_pairs_t matmul_kernel_t::prepare_inplace_pairs_impl() const {
    return unshared(epilogue_.inplace_pairs());
}

} // namespace graft
