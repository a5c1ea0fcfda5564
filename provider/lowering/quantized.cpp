// Quantizing, dequantizing, and products of codes.
#include "provider/lowering/quantized.hpp"

#include "base/failure.hpp"
#include "provider/evaluation.hpp"
#include "provider/lowering/products.hpp"
#include "provider/lowering/rows.hpp"

namespace graft::provider {
namespace {

/// Null in place of zero points that are known to be all zero.
term_t unless_zero(term_t zero_points) {
    if (zero_points == nullptr || !zero_points->known) return zero_points;
    const auto is_zero = [](std::byte byte) { return byte == std::byte{0}; };
    return std::ranges::all_of(zero_points->known->bytes(), is_zero) ? nullptr : zero_points;
}

/// One of a pair of the core's ops: that with attributes, if one known number serves the tensor.
term_t convert(builder_t &b, kind_t fixed, kind_t dynamic, const coded_t &given, data_type_t type) {
    const term_t zero_points = unless_zero(given.zero_points);
    const std::optional<float> scale = given.scales->scalar();
    const std::optional<float> zero_point = zero_points == nullptr ? 0 : zero_points->scalar();
    if (scale && zero_point)
        return b.op(fixed, {given.codes},
                    {{attr_t::scales, std::vector{*scale}},
                     {attr_t::zps, integers_t{static_cast<int64_t>(*zero_point)}}},
                    type);

    terms_t operands = {given.codes, given.scales};
    if (zero_points != nullptr) operands.push_back(zero_points);
    const bool is_per_tensor = operands[1]->size() == 1 && operands.back()->size() == 1;
    return b.op(dynamic, operands,
                {{attr_t::qtype, std::string(is_per_tensor ? "per_tensor" : "per_channel")},
                 {attr_t::axis, given.axis}},
                type);
}

term_t dequantized(builder_t &b, const coded_t &coded, data_type_t type = dnnl_f32) {
    return convert(b, ops::Dequantize, ops::DynamicDequantize, coded, type);
}

/// One number, or a vector as it broadcasts along an axis of `x`.
term_t along_axis(builder_t &b, term_t parameter, term_t x, int64_t axis) {
    if (parameter->size() == 1) return b.reshape(parameter, {});
    require(axis >= -x->rank() && axis < x->rank() && parameter->size() == x->dim(axis),
            "its scales ", to_text(parameter->dims), " do not fit ", to_text(x->dims));
    dims_t dims(axis < 0 ? -axis : x->rank() - axis, 1);
    dims[0] = parameter->size();
    return b.reshape(parameter, dims);
}

/// ONNX rounds before it adds the zero point, and the core after. That breaks ties differently.
term_t quantized_in_onnx_order(builder_t &b, coded_t given, data_type_t type) {
    const term_t scales = along_axis(b, given.scales, given.codes, given.axis);
    given.codes = b.op(ops::Round, {b.op(ops::Divide, {given.codes, scales}, {}, dnnl_f32)});
    given.scales = b.number(1);
    return convert(b, ops::Quantize, ops::DynamicQuantize, given, type);
}

term_t quantized(builder_t &b, const coded_t &given, data_type_t type) {
    // The ties of a computed tensor are those of its own rounding errors, and may go either way.
    // The core's order takes fewer passes, and lets a product quantize its result in registers.
    if (given.codes->is_computed() || unless_zero(given.zero_points) == nullptr)
        return convert(b, ops::Quantize, ops::DynamicQuantize, given, type);
    return quantized_in_onnx_order(b, given, type);
}

coded_t parameters_of(const call_t &call) {
    return {call[0], call[1], call[2], call.integer("axis", 1)};
}

term_t quantize_linear(const call_t &call) {
    return quantized(call.b, parameters_of(call), call.output(0).type);
}

refusal_t why_not_quantize_linear(const node_view_t &node) {
    if (node.integer("block_size", 0) != 0 || node.integer("precision", 0) != 0)
        return "Graft quantizes by tensor or by axis, and in f32";
    if (node.input(0).type != dnnl_f32 || node.input(1).type != dnnl_f32)
        return "it divides in 16 bits";
    return byte_types.has(node.output(0).type) ? nullptr : "Graft quantizes only to bytes";
}

/// The biases of a QDQ model.
term_t dequantize_integers(const call_t &call) {
    builder_t &b = call.b;
    const auto spelled = [&] {
        const auto parameter = [&](size_t index) {
            return along_axis(b, call[index], call[0], call.integer("axis", 1));
        };
        const bool has_zero_points = unless_zero(call[2]) != nullptr;
        const term_t steps =
            has_zero_points ? b.op(ops::Subtract, {call[0], parameter(2)}) : call[0];
        return b.op(ops::Multiply, {b.cast(steps, dnnl_f32), parameter(1)}, {},
                    call.output(0).type);
    };
    const auto is_constant = [](term_t term) { return term->stored != nullptr; };
    if (!std::ranges::all_of(call.operands(), is_constant)) return spelled();
    return b.derived("floats", [&] { return std::vector{evaluate(spelled())}; })[0];
}

term_t dequantize_linear(const call_t &call) {
    if (call[0]->type == dnnl_s32) return dequantize_integers(call);
    const int64_t block = call.integer("block_size", 0);
    const data_type_t type = widened(call.output(0).type);
    if (block == 0) return dequantized(call.b, parameters_of(call), type);

    integers_t group(call[0]->rank(), 1);
    group[call.resolve(call.integer("axis", 1), call[0]->rank())] = block;
    return call.b.op(ops::DynamicDequantize, call.operands(),
                     {{attr_t::qtype, std::string("per_group")}, {attr_t::group_shape, group}},
                     type);
}

refusal_t why_not_dequantize_linear(const node_view_t &node) {
    const int64_t block = node.integer("block_size", 0);
    if (block == 0) return nullptr;
    const model_value_t &codes = node.input(0);
    const int64_t axis = node.integer("axis", 1);
    // The core splits each axis in two.
    const bool has_axis = codes.dims && axis >= -codes.rank() && axis < codes.rank() &&
                          2 * codes.rank() <= DNNL_MAX_NDIMS;
    const int64_t length = has_axis ? (*codes.dims)[axis < 0 ? axis + codes.rank() : axis] : -1;
    return codes.type != dnnl_s32 && block > 0 && length > 0 && length % block == 0
               ? nullptr
               : "its blocks are not known to be whole blocks of codes";
}

/// In u8, over the range from the least element to the greatest, with zero among them.
coded_t quantized_by_range(builder_t &b, term_t x) {
    const term_t zero = b.number(0);
    const auto extreme = [&](kind_t reduction, kind_t with_zero) {
        // By rows first, which fuses with whatever computes them.
        term_t rest = x->rank() > 1 ? reduce(b, reduction, x, {x->rank() - 1}, true) : x;
        rest = reduce(b, reduction, b.reshape(rest, {rest->size()}), {0}, false);
        return b.op(with_zero, {rest, zero});
    };
    const term_t low = extreme(ops::ReduceMin, ops::Minimum);
    const term_t width = b.op(ops::Subtract, {extreme(ops::ReduceMax, ops::Maximum), low});
    const term_t is_flat = b.op(op_kind(graft_op_equal), {width, zero}, {}, dnnl_boolean);
    const term_t scale =
        b.select(is_flat, b.number(1), b.op(ops::Divide, {width, b.number(UINT8_MAX)}));
    const term_t zero_point =
        convert(b, ops::Quantize, ops::DynamicQuantize, {b.scale(low, -1), scale}, dnnl_u8);
    return {quantized(b, {x, scale, zero_point}, dnnl_u8), scale, zero_point};
}

term_t dynamic_quantize_linear(const call_t &call) {
    const coded_t result = quantized_by_range(call.b, call[0]);
    call.set_output(1, result.scales);
    call.set_output(2, result.zero_points);
    return result.codes;
}

/// The result is in f32 already, and the casts that follow have nothing left to do.
term_t matmul_integer(const call_t &call) {
    const term_t one = call.b.number(1);
    return multiply_codes(call.b, {call[0], one, call[2]}, {call[1], one, call[3]});
}

refusal_t why_not_codes(const node_view_t &node, std::initializer_list<size_t> of_source,
                        std::initializer_list<size_t> of_weights) {
    const refusal_t refusal = why_not_per_tensor(node, of_source);
    return refusal != nullptr ? refusal : why_not_per_column(node, of_weights);
}

refusal_t why_not_matmul_integer(const node_view_t &node) {
    const auto is_cast_to_float = [&](int consumer) {
        const node_view_t cast(node.model(), node.model().nodes[consumer]);
        return cast.node().op == "Cast" && is_float(cast.output(0).type) &&
               why_left(cast, false).empty();
    };
    if (node.output(0).is_output ||
        !std::ranges::all_of(node.output(0).consumers, is_cast_to_float))
        return "its sums are needed as integers";
    return why_not_codes(node, {2}, {3});
}

term_t matmul_integer_to_float(const call_t &call) {
    const term_t product =
        multiply_codes(call.b, {call[0], call[2], call[4]}, {call[1], call[3], call[5]});
    return call.b.cast(plus_bias(call.b, product, call[6]), widened(call.output(0).type));
}

term_t dynamic_quantize_matmul(const call_t &call) {
    const coded_t source = quantized_by_range(call.b, call[0]);
    return plus_bias(call.b, multiply_codes(call.b, source, {call[1], call[2], call[3]}), call[4]);
}

/// The inputs of MatMulNBits.
enum nbits_input_t : uint8_t {
    nbits_codes = 1,
    nbits_scales,
    nbits_zero_points,
    nbits_order,
    nbits_bias
};

/// A byte for each block. The file has each column's codes begin on a byte.
host_tensor_t zero_points_of_blocks(const call_t &call, const dims_t &grid) {
    const int64_t bits = call.integer("bits", 4);
    const host_tensor_t result = host_tensor_t::allocate(dnnl_u8, grid);
    const std::span<uint8_t> points = result.elements<uint8_t>();
    if (!call.has_input(nbits_zero_points)) {
        std::ranges::fill(points, 1 << (bits - 1));
        return result;
    }
    const host_tensor_t packed = evaluate(call[nbits_zero_points]);
    const int64_t column_bytes = ceil_div(grid[1] * bits, 8);
    require(packed.size() == grid[0] * column_bytes, "it has ", packed.size(),
            " bytes of zero points for ", to_text(grid), " blocks");
    for (int64_t index = 0; index < result.size(); ++index) {
        const int64_t bit = index % grid[1] * bits;
        const uint8_t byte = packed.elements<uint8_t>()[index / grid[1] * column_bytes + bit / 8];
        points[index] = byte >> bit % 8 & ((1 << bits) - 1);
    }
    return result;
}

term_t matmul_nbits(const call_t &call) {
    builder_t &b = call.b;
    const int64_t depth = call.integer("K", 0);
    const int64_t block = call.integer("block_size", 0);
    const dims_t grid = {call.integer("N", 0), ceil_div(depth, block)};
    const dims_t matrix = {grid[0], grid[1] * block};
    const terms_t parts = b.derived("blocks", [&] {
        const auto seen_as = [&](size_t index, data_type_t type, const dims_t &dims) {
            const host_tensor_t given = evaluate(call[index]);
            require(std::ssize(given.bytes()) == bytes_of(type, product(dims)), "its input ", index,
                    " of ", to_text(given.dims), " does not hold ", to_text(dims));
            return host_tensor_t{type, dims, given.data};
        };
        const bool has_float_points =
            call.has_input(nbits_zero_points) && is_float(call[nbits_zero_points]->type);
        std::vector made = {
            seen_as(nbits_codes, call.integer("bits", 4) == 4 ? dnnl_u4 : dnnl_u8, matrix),
            seen_as(nbits_scales, call[nbits_scales]->type, grid),
            has_float_points ? seen_as(nbits_zero_points, call[nbits_zero_points]->type, grid)
                             : zero_points_of_blocks(call, grid)};
        for (const size_t index : {nbits_codes, nbits_scales, nbits_zero_points})
            if (call.has_input(index)) call.supersede(index);
        return made;
    });

    term_t source = call[0];
    require(source->rank() > 0 && source->dim(-1) == depth, "its input ", to_text(source->dims),
            " does not have ", depth, " columns");
    if (depth < matrix[1]) {
        integers_t after(source->rank());
        after.back() = matrix[1] - depth;
        source =
            b.op(ops::Pad, {source},
                 {{attr_t::pads_begin, integers_t(source->rank())}, {attr_t::pads_end, after}});
    }
    const term_t weights = b.op(
        ops::DynamicDequantize, parts,
        {{attr_t::qtype, std::string("per_group")}, {attr_t::group_shape, integers_t{1, block}}},
        widened(source->type));
    constexpr int64_t int8_accuracy_level = 4;
    const op_t product{.kind = ops::MatMul,
                       .attributes = {{attr_t::transpose_b, true}},
                       .may_round_source =
                           call.integer("accuracy_level", 0) == int8_accuracy_level};
    return plus_bias(b, b.add(product, {source, weights}, weights->type), call[nbits_bias]);
}

refusal_t why_not_matmul_nbits(const node_view_t &node) {
    const int64_t bits = node.integer("bits", 4);
    if (bits != 4 && bits != 8) return "Graft has weights of 4 and 8 bits";
    if (node.flag("weight_prepacked")) return "its weights are packed for another provider";
    for (const char *size : {"K", "N", "block_size"})
        if (node.integer(size, 0) < 1 || node.integer(size, 0) > INT32_MAX)
            return "its sizes are out of range";
    if (node.integer("block_size", 0) % 2 != 0) return "its blocks are not whole bytes";
    if (node.has_input(nbits_order)) return "its blocks are reordered";
    for (const size_t index : {nbits_codes, nbits_scales, nbits_zero_points})
        if (node.has_input(index) && node.constant(index) == nullptr)
            return "its weights are not constant";
    return nullptr;
}

} // namespace

term_t multiply_codes(builder_t &b, const coded_t &source, const coded_t &weights) {
    return multiply_matrices(b, dequantized(b, source), dequantized(b, weights));
}

refusal_t why_not_per_tensor(const node_view_t &node, std::initializer_list<size_t> inputs) {
    for (const size_t index : inputs)
        if (node.has_input(index) && node.input(index).rank() != 0 &&
            node.input(index).dims != integers_t{1})
            return "its source is not known to be quantized as a whole";
    return nullptr;
}

refusal_t why_not_per_column(const node_view_t &node, std::initializer_list<size_t> inputs) {
    for (const size_t index : inputs)
        if (node.has_input(index) && node.input(index).rank() != 0 && node.input(index).rank() != 1)
            return "its weights are not known to be quantized by column or as a whole";
    return nullptr;
}

lowerings_t quantized_lowerings() {
    return {
        // `saturate` concerns 8-bit floats alone, and `output_dtype` shows in the output.
        {.op = "QuantizeLinear",
         .lower = quantize_linear,
         .attributes = {"axis", "block_size", "output_dtype", "precision", "saturate"},
         .why_not = why_not_quantize_linear},
        {.op = "DequantizeLinear",
         .lower = dequantize_linear,
         .types = {code_types, dnnl_s32},
         .attributes = {"axis", "block_size", "output_dtype"},
         .why_not = why_not_dequantize_linear},
        {"DynamicQuantizeLinear", dynamic_quantize_linear},
        {.op = "MatMulInteger",
         .lower = matmul_integer,
         .types = byte_types,
         .work = work_t::product,
         .why_not = why_not_matmul_integer},
        {.op = "com.microsoft.MatMulIntegerToFloat",
         .lower = matmul_integer_to_float,
         .types = byte_types,
         .work = work_t::product,
         .why_not = [](const node_view_t &node) { return why_not_codes(node, {2, 4}, {3, 5}); }},
        {.op = "com.microsoft.DynamicQuantizeMatMul",
         .lower = dynamic_quantize_matmul,
         .work = work_t::product,
         .why_not = [](const node_view_t &node) { return why_not_per_column(node, {2, 3}); }},
        {.op = "com.microsoft.MatMulNBits",
         .lower = matmul_nbits,
         .attributes = {"K", "N", "accuracy_level", "bits", "block_size", "weight_prepacked"},
         .work = work_t::product,
         .why_not = why_not_matmul_nbits},
    };
}

} // namespace graft::provider
