#include "kernels/matmul/matmul_kernel.hpp"

#include <algorithm>

#include "graph/shapes.hpp"
#include "kernels/matmul/weights_packer.hpp"
#include "kernels/rows/region.hpp"

namespace graft {
namespace {

/// The error of an f32 sum grows with its length. Past `max_single_run`, K is cut into runs that
/// are summed apart and then added up. A run is a whole number of every kind of block.
constexpr int64_t max_single_run = 16384;
constexpr int64_t run_depth = 2048;

void add_tile(const tile_t &term, const tile_t &sum, int64_t rows, int64_t cols) {
    for (int64_t row = 0; row < rows; ++row) {
        float *sums = sum.data + row * sum.stride;
        const float *terms = term.data + row * term.stride;
#pragma omp simd
        for (int64_t col = 0; col < cols; ++col)
            sums[col] += terms[col];
    }
}

tensor_t batches_of(const tensor_t &matrices) {
    return matrices.sliced(-1).sliced(-1);
}

bool matrices_begin_on_bytes(const tensor_t &matrices) {
    const tensor_t batches = batches_of(matrices);
    return std::ranges::all_of(batches.broadcast_to(batches.dims).strides, [&](int64_t stride) {
        return stride * bits_of(matrices.type) % 8 == 0;
    });
}

} // namespace

const char *matmul_kernel_t::name() const {
    return weights_.size() > 1 ? "gated_matmul" : "matmul";
}

refusal_t matmul_kernel_t::compile_impl(const context_t &context) {
    indices_t products, epilogue = nodes_;
    for (const int node : nodes_) {
        if (context.op(node).kind != kind_t::MatMul) continue;
        products.push_back(node);
        if (const refusal_t refusal = add_weights(context, node, epilogue)) return refusal;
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

    direct_ = make_plan(false, context.threads);
    // A few columns would mostly be padding in a panel.
    const auto is_worth_packing = [&](const weights_t &weights) {
        return weights.tensor.constant && 2 * cols_ >= panel_cols();
    };
    if (std::ranges::all_of(weights_, is_worth_packing)) {
        cached_ = make_plan(true, context.threads);
        for (const weights_t &weights : weights_)
            will_pack(context, std::make_unique<weights_packer_t>(weights.tensor));
    }

    will_split((cached_.gemms.empty() ? direct_ : cached_).tiling.split());
    const int workers = std::max(direct_.tiling.split().workers, cached_.tiling.split().workers);
    const int64_t tile_floats =
        std::max(direct_.tiling.tile_floats(), cached_.tiling.tile_floats());
    int64_t gemm_bytes = 0;
    for (const plan_t *plan : {&direct_, &cached_})
        for (const gemm_t &gemm : plan->gemms)
            gemm_bytes = std::max(gemm_bytes, gemm.scratch_bytes());
    tiles_ = reserve_scratch(bytes_of(dnnl_f32, tile_floats * std::ssize(weights_)), workers);
    if (depth_ > max_single_run)
        run_tile_ = reserve_scratch(bytes_of(dnnl_f32, tile_floats), workers);
    gemm_scratch_ = reserve_scratch(gemm_bytes, workers);
    epilogue_scratch_ = reserve_scratch(epilogue_.scratch_bytes(), workers);
    return nullptr;
}

/// Takes the MatMul, and the ops that make its weights, out of the epilogue.
refusal_t matmul_kernel_t::add_weights(const context_t &context, int product, indices_t &epilogue) {
    int first = product;
    epilogue.erase(std::ranges::find(epilogue, product));
    for (const int maker : weight_makers(context.graph, nodes_, product))
        epilogue.erase(std::ranges::find(epilogue, first = maker));
    const op_t &op = context.op(product);
    weights_t &weights =
        weights_.emplace_back(right_matrix(op, context.input(first, first == product ? 1 : 0)));
    will_read(weights.tensor);
    if (first == product) return nullptr;

    if (context.input(first, 0).rank() < 2) return "quantized weights are a vector";
    if (weights.tensor.empty()) return "the product is empty";
    if (!matrices_begin_on_bytes(weights.tensor))
        return "a matrix of 4-bit weights begins mid-byte";
    quantization_t quantization = quantization_of(context, first);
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

    program_builder_t builder;
    region_t region(context, builder);
    for (int tile = 0; const int node : products) {
        region_t::term_t term = builder.tile(tile++, dims);
        if (context.graph.nodes[node].inputs.size() > 2) {
            tensor_t bias = without_leading_ones(context.input(node, 2));
            if (lacks_columns) bias = bias.unsqueezed(bias.rank());
            term = builder.apply(simd::opcode_t::add, {term, builder.load(bias)});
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

matmul_kernel_t::plan_t matmul_kernel_t::make_plan(bool packed, int threads) const {
    const int64_t batches = product(batch_dims_);
    // A multiply-add takes a sixteenth of a cycle, and bringing in a weight as long as four do.
    const double per_column =
        static_cast<double>((rows_ + 4) * depth_ * std::ssize(weights_)) / 16 +
        static_cast<double>(rows_) * epilogue_.cycles_per_element();
    const int workers = workers_for(per_column * static_cast<double>(batches * cols_), threads);

    plan_t plan;
    for (const weights_t &weights : weights_) {
        const matrix_t matrix = matrix_t::of(weights.tensor);
        plan.gemms.emplace_back(packed ? gemm_t::route_t::packed
                                       : gemm_t::direct_route(matrix, rows_),
                                matrix, rows_, weights.decoder);
    }
    plan.tiling = tiling_t(batches, rows_, cols_, plan.gemms[0].block_cols(), workers);
    return plan;
}

inplace_pairs_t matmul_kernel_t::prepare_inplace_pairs_impl() const {
    return unshared(epilogue_.inplace_pairs());
}

void matmul_kernel_t::execute_impl(const call_t &call) const {
    const bool fetched = fetch_packed(call);
    for (const bool packed : {true, false}) {
        if (packed && !fetched) continue;
        const plan_t *plan = packed ? &cached_ : &direct_;
        call.parallel_for_if(
            [=](const frame_t &frame) { return packed == (fetched && frame.has_packed()); },
            plan->tiling.split(),
            [this, plan](const frame_t &frame, int64_t task, int worker) {
                run_task(*plan, frame, task, worker);
            });
    }
}

void matmul_kernel_t::run_task(const plan_t &plan, const frame_t &frame, int64_t task,
                               int worker) const {
    const auto [batch, rows, cols] = plan.tiling.task(task);
    GRAFT_ASSERT(rows.size <= plan.tiling.task_rows() && cols.begin % panel_cols() == 0);
    const auto weights_at = [&](size_t index, int64_t col) {
        const weights_t &weights = weights_[index];
        const bool packed = &plan == &cached_;
        const int64_t matrix = offset_of(
            batch, batch_dims_, packed ? weights.packed_batch_strides : weights.batch_strides);
        return (packed ? frame.packed[index]->data() : frame.at(weights.tensor)) +
               bytes_of(weights.tensor.type, matrix) + plan.gemms[index].offset(0, col);
    };
    const float *source = reinterpret_cast<const float *>(frame.at(source_)) +
                          offset_of(batch, batch_dims_, source_batch_strides_) +
                          rows.begin * source_stride_;

    const int64_t run = depth_ > max_single_run ? run_depth : depth_;
    std::array<tile_t, frame_t::max_packed> tiles{};
    for (size_t i = 0; i < weights_.size(); ++i) {
        tiles[i] = {tiles_.of<float>(frame, worker) + i * plan.tiling.tile_floats(),
                    plan.tiling.tile_stride()};
        const decoder_t *decoder = weights_[i].decoder.get();
        const std::byte *next = i + 1 < weights_.size() ? weights_at(i + 1, cols.begin)
                                : cols.end() < cols_    ? weights_at(0, cols.end())
                                                        : nullptr;
        const auto multiply_run = [&](int64_t first_k, const tile_t &tile) {
            plan.gemms[i].multiply({.a = source,
                                    .a_stride = source_stride_,
                                    .b = weights_at(i, cols.begin),
                                    .c = tile.data,
                                    .c_stride = tile.stride,
                                    .rows = rows.size,
                                    .cols = cols.size,
                                    .depth = std::min(run, depth_ - first_k),
                                    .first_k = first_k,
                                    .next_b = next,
                                    .parameters = decoder
                                                      ? decoder->parameters_at(frame, cols.begin)
                                                      : parameters_t{}},
                                   gemm_scratch_.of(frame, worker));
        };
        multiply_run(0, tiles[i]);
        for (int64_t k = run; k < depth_; k += run) {
            const tile_t term{run_tile_.of<float>(frame, worker), tiles[i].stride};
            multiply_run(k, term);
            add_tile(term, tiles[i], rows.size, cols.size);
        }
    }
    epilogue_.run(frame, epilogue_scratch_.of(frame, worker),
                  {batch * rows_ + rows.begin, rows.size}, cols, tiles);
}

} // namespace graft
