// The compile half of matmul_kernel_t.
#include <algorithm>
#include <bit>

#include "graph/shapes.hpp"
#include "kernels/matmul/epilogue.hpp"
#include "kernels/matmul/matmul_kernel.hpp"
#include "kernels/matmul/weights_packer.hpp"

namespace graft {
namespace {

/// Split-K cuts at multiples of this: whole blocks of A, whole words of B and whole cache lines.
constexpr int64_t split_k_unit = 4 * simd::source_block_depth;

/// Bringing it in, and decoding it if it is a code, which takes about two multiply-adds.
double cycles_per_weight(data_type_t type, const simd::dot_t &dot) {
    const double fetching = static_cast<double>(bits_of(type)) / 8 * cycles_per_byte;
    return is_float(type) ? fetching : fetching + 2 * cycles_per_multiply_add / dot.rate;
}

} // namespace

const char *matmul_kernel_t::name() const {
    if (weights_.size() == 1) return "matmul";
    return has_several_results_ ? "sibling_matmuls" : "gated_matmul";
}

refusal_t matmul_kernel_t::compile_impl(const context_t &context) {
    indices_t products;
    matrices_t matrices;
    indices_t epilogue = problem_->nodes;
    for (const int node : problem_->nodes) {
        if (context.op(node).kind != kind_t::MatMul) continue;
        const operand_origin_t source = trace_weights(context.graph, problem_->nodes, node);
        if (const refusal_t refusal = add_weights(context, node, source, matrices)) return refusal;
        products.push_back(node);
        remove_from(epilogue, node);
        for (const int maker : source.ops)
            remove_from(epilogue, maker);

        if (context.output(node).dims != context.output(products[0]).dims ||
            context.input(node, 1).rank() != context.input(products[0], 1).rank())
            return "the products differ in shape";
    }
    if (context.output(products[0]).empty()) return "the product is empty";
    source_ = origin_t(problem_->source);
    source_element_bytes_ = bytes_of(problem_->source.type, 1);
    depth_ = problem_->source.dim(-1);
    cols_ = matrices[0].dim(-1);
    fold_batches(matrices);
    has_finishing_pass_ = problem_->source_quantization.has_value();
    if (products.size() == 1 && !problem_->swapped_source)
        plan_finishing(context, products[0], epilogue, matrix_t::of(matrices[0]));
    const bool is_swapped = problem_->swapped_source.has_value();
    if (!finishing_ || !has_finishing_pass_)
        if (const refusal_t refusal = compile_epilogue(
                context, {problem_->nodes, products, epilogue, is_swapped}, epilogue_))
            return refusal;
    const auto is_result = [&](int node) {
        return context.graph.escapes(context.graph.nodes[node].outputs[0],
                                     span_of(problem_->nodes));
    };
    has_several_results_ =
        products.size() > 1 && std::ranges::count_if(problem_->nodes, is_result) > 1;

    will_read(problem_->source);
    if (const std::optional<quantization_t> &quantization = problem_->source_quantization) {
        source_quantization_ = std::make_unique<quantization_t>(*quantization);
        quantization->for_each([&](const tensor_t &tensor) { will_read(tensor); });
    }
    will_access(epilogue_.reads(), epilogue_.writes());

    direct_ = make_variant(matrices, false, context.machine);
    if (std::ranges::all_of(matrices, is_worth_packing)) {
        cached_ = make_variant(matrices, true, context.machine);
        const int readers = cached_.tiling.loop().split.workers;
        for (size_t i = 0; i < matrices.size(); ++i) {
            const gemm_t &gemm = cached_.gemms[i];
            weights_[i].packed_matrix_bytes = gemm.offset(0, round_up(cols_, panel_cols()));
            const auto in_headers = source_quantization_ ? nullptr : weights_[i].parameters;
            will_pack(std::make_unique<weights_packer_t>(matrices[i], gemm.dot(), gemm.layout(),
                                                         in_headers),
                      readers);
        }
    }
    first_packed_ = problem_->sibling ? problem_->sibling->position : 0;
    reserve_buffers(problem_->sibling ? context.machine.cores : 1);
    problem_ = nullptr;
    return nullptr;
}

refusal_t matmul_kernel_t::add_weights(const context_t &context, int product,
                                       const operand_origin_t &source, matrices_t &matrices) {
    const op_t &op = context.op(product);
    const tensor_t &given = context.tensors[source.value];
    const tensor_t &weights =
        matrices.emplace_back(problem_->swapped_source.value_or(right_matrix(op, given)));
    weights_.push_back({.origin = origin_t(weights), .type = weights.type});
    will_read(weights);
    if (!source.is_quantized()) return nullptr;

    if (given.rank() < 2) return "quantized weights are a vector";
    if (given.empty()) return "the product is empty";
    if (!all_begin_on_bytes(weights.batches())) return "a matrix of 4-bit weights begins mid-byte";

    quantization_t quantization = quantization_of(context, source.dequantizer());
    bool is_shared = true;
    quantization.rearrange([&](const tensor_t &tensor) {
        tensor_t matrix = right_matrix(op, tensor);
        is_shared &= matrix.batches().size() == 1;
        while (matrix.rank() > 2)
            matrix = matrix.sliced(0);
        return matrix;
    });
    if (!is_shared) return "each matrix of the weights has scales of its own";
    quantization.for_each([&](const tensor_t &tensor) { will_read(tensor); });
    weights_.back().parameters =
        std::make_shared<code_parameters_t>(matrix_t::of(weights), quantization);
    return nullptr;
}

void matmul_kernel_t::plan_finishing(const context_t &context, int product,
                                     const indices_t &followers, const matrix_t &weights) {
    const bool has_scaled_codes = weights.is_quantized() && !has_finishing_pass_;
    const bool has_runs = depth_ > max_single_run && !has_finishing_pass_;
    if (has_scaled_codes || has_runs || context.input(product, 1).rank() == 1) return;

    const int result =
        context.graph.nodes[followers.empty() ? product : followers.back()].outputs[0];
    // Only a row program stores it in that form too.
    if (std::ranges::count(context.rounded_sources, result, &rounded_source_t::value) > 0) return;
    const std::optional<finishing_t> finishing =
        narrow_finishing_of(context, {.sums = context.graph.nodes[product].outputs[0],
                                      .followers = followers,
                                      .order = identity_order(context.output(product).rank()),
                                      .takes_bias = true});
    if (!finishing) return;

    // A matrix unit runs such a pass beside its products.
    has_finishing_pass_ |= rows_ > 2 * mr && weights.cols >= panel_cols() &&
                           choose_dot(problem_->operands[0]).is_matrix_unit();
    if (!has_finishing_pass_ && !finishing->is_in_f32()) return;

    finishing_ = std::make_unique<finishing_t>(*finishing);
    if (finishing->bias) bias_converter_ = simd::converter_for(finishing->bias->type);
    // Otherwise the row program declares the same tensors.
    if (!has_finishing_pass_) return;
    if (finishing->bias) will_read(*finishing->bias);
    if (finishing->residual) will_read(*finishing->residual);
    will_write(finishing->result);
}

/// Batch axes that only the source has become more rows, where its strides allow.
void matmul_kernel_t::fold_batches(const matrices_t &matrices) {
    // To begin with, the rows are one more batch axis, along which the weights stand still.
    const tensor_t &source = problem_->source;
    const dims_t outer = *broadcast(source.batches().dims, matrices[0].batches().dims);
    const auto strides_with_rows = [&](const tensor_t &corners, int64_t row_stride) {
        dims_t strides = corners.broadcast_to(outer).strides;
        strides.push_back(row_stride);
        return strides;
    };
    batches_t batches;
    batches.dims = outer;
    batches.dims.push_back(source.dim(-2));
    batches.source_strides = strides_with_rows(source.batches(), source.stride(-2));
    small_vector_t<dims_t *> lists = {&batches.source_strides};
    for (size_t i = 0; i < matrices.size(); ++i) {
        tensor_t corners = matrices[i].batches();
        batches.weight_strides[i] = strides_with_rows(corners, 0);
        corners.strides = dense_strides(corners.dims);
        batches.packed_strides[i] = strides_with_rows(corners, 0);
        lists.insert(lists.end(), {&batches.weight_strides[i], &batches.packed_strides[i]});
    }
    merge_axes(batches.dims, span_of(lists));

    rows_ = 1;
    const auto stands_still = [](const dims_t &strides) {
        return strides.empty() || strides.back() == 0;
    };
    if (!batches.dims.empty() && std::ranges::all_of(batches.packed_strides, stands_still)) {
        rows_ = batches.dims.back();
        source_stride_ = batches.source_strides.back() * source_element_bytes_;
        batches.dims.pop_back();
    }
    if (!batches.dims.empty()) batches_ = std::make_unique<batches_t>(batches);
}

gemm_problem_t matmul_kernel_t::gemm_problem(size_t index, const matrix_t &matrix) const {
    gemm_problem_t problem{.b = matrix, .operands = problem_->operands[index]};
    problem.finishes = has_finishing_pass_;
    if (source_quantization_)
        problem.has_zero_points = weights_[index].parameters->has_zero_points();
    else
        problem.parameters = weights_[index].parameters;
    return problem;
}

matmul_kernel_t::variant_t matmul_kernel_t::make_variant(const matrices_t &matrices, bool is_packed,
                                                         const machine_t &machine) {
    variant_t variant{.is_packed = is_packed};
    // Only whole sums can be finished, and siblings have only the one loop.
    const bool may_split_k = !has_finishing_pass_ && !problem_->sibling;
    product_work_t work{.batches = batches_ ? product(batches_->dims) : 1,
                        .rows = rows_,
                        .cols = cols_,
                        .depth = depth_,
                        .col_unit = epilogue_.stores_blocks() ? simd::source_block_depth : 1,
                        .depth_unit = may_split_k ? split_k_unit : 0,
                        .cycles_per_source =
                            static_cast<double>(source_element_bytes_) * cycles_per_byte,
                        .cycles_per_result = finishing_ ? finishing_t::cycles_per_result
                                                        : epilogue_.cycles_per_element()};
    for (size_t i = 0; i < matrices.size(); ++i) {
        const matrix_t matrix = matrix_t::of(matrices[i]);
        gemm_problem_t problem = gemm_problem(i, matrix);
        if (!is_packed)
            problem.route = has_finishing_pass_ ? gemm_route_t::repack
                                                : gemm_t::direct_route(problem, rows_, machine);
        const simd::dot_t &dot = variant.gemms.emplace_back(problem, rows_, machine).dot();
        work.cycles_per_term += cycles_per_multiply_add / dot.rate;
        work.cycles_per_weight += cycles_per_weight(matrix.type, dot);
    }
    work.best_cols = variant.gemms[0].block_cols();
    work.row_unit = variant.gemms[0].dot().row_unit();
    const bool may_finish_in_registers =
        finishing_ && !has_finishing_pass_ && variant.gemms[0].can_finish_in_registers();
    // Its tiles stay in L1 on their way to the result.
    if (depth_ <= gemm_t::shallow_depth &&
        !(finishing_ && (has_finishing_pass_ || may_finish_in_registers)))
        work.most_rows = std::max(machine.l1_floats() * 3 / 4 / work.best_cols, 2 * mr);
    // Parts of short rows would make broken streams, so those are shared out along K.
    constexpr int64_t short_row = 512;
    if (variant.gemms[0].route() == gemm_route_t::rows_in_place && may_split_k &&
        cols_ <= std::min(short_row, work.best_cols) && depth_ >= machine.cores * short_row)
        work.col_unit =
            std::max(work.col_unit, static_cast<int64_t>(std::bit_ceil<uint64_t>(cols_)));
    machine_t own_share = machine;
    if (problem_->sibling) own_share.cores = problem_->sibling->cores;
    variant.tiling = tiling_t(work, own_share);
    variant.finishes_in_registers = may_finish_in_registers && variant.tiling.k_parts() == 1;

    const auto when = is_packed ? step_t::when_t::if_packed : step_t::when_t::unless_packed;
    will_run(name(), variant.tiling.loop(), when);
    if (variant.tiling.k_parts() > 1) will_run("split-K sums", variant.tiling.reduction(), when);
    return variant;
}

/// Enough for either variant, since only execute knows which one runs.
void matmul_kernel_t::reserve_buffers(int least_workers) {
    int workers = least_workers;
    int64_t partial_sums = 0;
    int64_t tile_bytes = 0;
    int64_t tile_cols = 0;
    int64_t gemm_bytes = 0;
    for (const variant_t *variant : {&direct_, &cached_}) {
        const tiling_t &tiling = variant->tiling;
        const split_t split = tiling.loop().split;
        workers = std::max(workers, split.workers);
        if (tiling.k_parts() > 1) partial_sums = std::max(partial_sums, split.tasks);
        tile_bytes = std::max(tile_bytes, bytes_of(dnnl_f32, tiling.tile_floats()));
        tile_cols = std::max(tile_cols, tiling.tile_stride());
        for (const gemm_t &gemm : variant->gemms)
            gemm_bytes = std::max(gemm_bytes, gemm.scratch_bytes(tiling.tile_rows()));
    }
    if (finishing_ && has_finishing_pass_) tile_bytes = 0;
    if (finishing_) bias_ = reserve_private(bytes_of(dnnl_f32, tile_cols), workers);
    tiles_ = reserve_private(tile_bytes * std::ssize(weights_), workers);
    partial_tiles_ = reserve_shared(tile_bytes * std::ssize(weights_), partial_sums);
    if (depth_ > max_single_run) run_tile_ = reserve_private(tile_bytes, workers);
    gemm_scratch_ = reserve_private(gemm_bytes, workers);
    if (source_quantization_)
        column_parameters_ =
            reserve_private(weights_[0].parameters->scratch_bytes(depth_, tile_cols), workers);
    epilogue_scratch_ = reserve_private(epilogue_.scratch_bytes(), workers);
}

inplace_pairs_t matmul_kernel_t::prepare_inplace_pairs_impl() const {
    const bool has_program = !finishing_ || !has_finishing_pass_;
    return unshared(has_program ? epilogue_.inplace_pairs() : finishing_->inplace_pairs());
}

} // namespace graft
