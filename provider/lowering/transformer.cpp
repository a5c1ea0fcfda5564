// The fused ops that ONNX Runtime's transformer optimiser writes, taken apart for the core to fuse.
#include <cmath>
#include <numeric>

#include "base/failure.hpp"
#include "provider/lowering/products.hpp"
#include "provider/lowering/quantized.hpp"
#include "provider/lowering/rows.hpp"

namespace graft::provider {
namespace {

/// BERT's, which these ops take by default.
constexpr float bert_epsilon = 1e-12F;

/// From [batch, tokens, heads * size] to [batch, heads, tokens, size].
term_t split_heads(builder_t &b, term_t x, int64_t heads) {
    require(x->rank() == 3 && heads > 0 && x->dim(2) % heads == 0, to_text(x->dims),
            " is not a batch of tokens with ", heads, " heads");
    return b.transpose(b.reshape(x, {x->dim(0), x->dim(1), heads, x->dim(2) / heads}),
                       {0, 2, 1, 3});
}

/// Whether each key counts, as it broadcasts to the scores. A vector has the ends of the sequences,
/// and then perhaps their starts. Any other mask is positive for the keys that count.
term_t visible_keys(builder_t &b, term_t mask, const dims_t &scores) {
    const int64_t batch = scores[0];
    const auto compare = [&](kind_t kind, term_t left, term_t right) {
        return b.op(kind, {left, right}, {}, dnnl_boolean);
    };
    if (mask->rank() > 1) {
        const dims_t dims = {mask->dim(0), 1, mask->rank() == 3 ? mask->dim(1) : 1, mask->dim(-1)};
        return compare(op_kind(graft_op_greater), b.reshape(mask, dims), b.number(0, mask->type));
    }
    require(mask->size() == batch || mask->size() == 2 * batch, "its mask ", to_text(mask->dims),
            " does not fit a batch of ", batch);
    const term_t keys = b.cast(b.sequence(scores[3]), mask->type);
    const auto limits = [&](int64_t first) {
        return b.reshape(b.slice(mask, 0, first, first + batch), {batch, 1, 1, 1});
    };
    const term_t is_before_end = compare(op_kind(graft_op_less), keys, limits(0));
    if (mask->size() == batch) return is_before_end;
    return b.op(op_kind(graft_op_logical_and),
                {is_before_end, compare(ops::GreaterEqual, keys, limits(batch))});
}

/// Each is [batch, tokens, hidden].
struct attention_inputs_t {
    term_t queries;
    term_t keys;
    term_t values;
    term_t mask;       ///< May be null.
    term_t score_bias; ///< May be null.
};

term_t attend(const call_t &call, const attention_inputs_t &inputs) {
    builder_t &b = call.b;
    const int64_t heads = call.integer("num_heads", 0);
    const term_t queries = split_heads(b, inputs.queries, heads);
    const float given_scale = call.number("scale", 0);
    const float scale =
        given_scale != 0 ? given_scale : 1 / std::sqrt(static_cast<float>(queries->dim(3)));
    term_t scores =
        b.scale(multiply_matrices(b, queries, split_heads(b, inputs.keys, heads), true), scale);
    const dims_t shape = scores->dims;

    scores = plus_bias(b, scores, inputs.score_bias);
    if (inputs.mask != nullptr) {
        const term_t penalty = b.number(call.number("mask_filter_value", -10'000));
        scores = plus_bias(b, scores,
                           b.select(visible_keys(b, inputs.mask, shape), b.number(0), penalty));
    }
    require(scores->dims == shape, "its mask or bias is larger than the scores ", to_text(shape));
    if (call.flag("unidirectional") && shape[2] > 1) {
        const auto index = [&](int64_t axis) {
            return b.op(ops::GenIndex, {scores}, {{attr_t::axis, axis}}, dnnl_s32);
        };
        const term_t is_past = b.op(ops::GreaterEqual, {index(2), index(3)}, {}, dnnl_boolean);
        scores = b.select(is_past, scores, b.number(-HUGE_VAL));
    }

    const term_t probabilities = b.op(ops::SoftMax, {scores}, {{attr_t::axis, int64_t{3}}});
    const term_t context =
        multiply_matrices(b, probabilities, split_heads(b, inputs.values, heads));
    return b.reshape(b.transpose(context, {0, 2, 1, 3}),
                     {shape[0], shape[2], inputs.values->dim(2)});
}

/// Of a tensor whose last axis has the queries, the keys and the values side by side.
term_t third_of(builder_t &b, term_t packed, const integers_t &widths, size_t part) {
    const int64_t begin = std::reduce(widths.begin(), widths.begin() + static_cast<int64_t>(part));
    return b.slice(packed, packed->rank() - 1, begin, begin + widths[part]);
}

void check_widths(term_t packed, const integers_t &widths) {
    const auto is_within = [&](int64_t width) { return width >= 0 && width <= packed->dim(-1); };
    require(packed->rank() > 0 && widths.size() == 3 && std::ranges::all_of(widths, is_within) &&
                std::reduce(widths.begin(), widths.end()) == packed->dim(-1),
            to_text(packed->dims), " does not split into queries, keys and values");
}

term_t attend_packed(const call_t &call, term_t packed, term_t mask, term_t score_bias) {
    require(packed->rank() == 3, "its input is not a batch of tokens");
    const auto widths = call.get("qkv_hidden_sizes", integers_t(3, packed->dim(-1) / 3));
    check_widths(packed, widths);
    const auto part = [&](size_t index) { return third_of(call.b, packed, widths, index); };
    return attend(call, {part(0), part(1), part(2), mask, score_bias});
}

term_t attention(const call_t &call) {
    const term_t packed = plus_bias(call.b, times_weights(call, call[0], 1), call[2]);
    return attend_packed(call, packed, call[3], call[5]);
}

term_t quantized_attention(const call_t &call) {
    const term_t product =
        multiply_codes(call.b, {call[0], call[3], call[6]}, {call[1], call[4], call[7]});
    return attend_packed(call, plus_bias(call.b, product, call[2]), call[5], nullptr);
}

term_t multi_head_attention(const call_t &call) {
    terms_t parts = {call[0], call[1], call[2]};
    if (const term_t bias = call[3]) {
        const integers_t widths = {parts[0]->dim(-1), parts[1]->dim(-1), parts[2]->dim(-1)};
        check_widths(bias, widths);
        for (size_t index = 0; index < parts.size(); ++index)
            parts[index] = plus_bias(call.b, parts[index], third_of(call.b, bias, widths, index));
    }
    return attend(call, {parts[0], parts[1], parts[2], call[4], call[5]});
}

refusal_t why_not_attention(const node_view_t &node, size_t mask, size_t past) {
    if (node.has_input(past) || node.needs_outputs_from(1)) return "it has a cache of keys";
    if (node.flag("do_rotary")) return "it rotates its queries and keys";
    if (node.has_input(mask) && (node.input(mask).rank() < 1 || node.input(mask).rank() > 3))
        return "its mask is not known to have one to three axes";
    return nullptr;
}

refusal_t why_not_quantized_attention(const node_view_t &node) {
    if (const refusal_t refusal = why_not_per_tensor(node, {3, 6})) return refusal;
    if (const refusal_t refusal = why_not_per_column(node, {4, 7})) return refusal;
    return why_not_attention(node, 5, 8);
}

refusal_t why_not_multi_head_attention(const node_view_t &node) {
    for (const size_t index : {0, 1, 2})
        if (!node.has_input(index) || node.input(index).rank() != 3)
            return "its queries, keys and values are not known to be batches of tokens";
    return why_not_attention(node, 4, 6);
}

term_t norm_of_sum(const call_t &call, kind_t kind, term_t sum, term_t gamma, term_t beta) {
    require(sum->rank() > 0, "its input is a scalar");
    return normalize(call.b, sum,
                     {kind, gamma, beta, call.number("epsilon", bert_epsilon), sum->rank() - 1});
}

/// The fourth output is the sum before the norm.
template <kind_t Kind>
term_t skip_norm(const call_t &call) {
    constexpr bool has_beta = Kind == ops::LayerNorm;
    const term_t biased = plus_bias(call.b, call[0], call[has_beta ? 4 : 3]);
    const term_t sum = call.b.op(ops::Add, {biased, call[1]});
    call.set_output(3, sum);
    return norm_of_sum(call, Kind, sum, call[2], has_beta ? call[3] : nullptr);
}

refusal_t why_not_skip_norm(const node_view_t &node) {
    for (const size_t index : {1, 2})
        if (node.needs_output(index)) return "Graft does not compute its statistics";
    return nullptr;
}

/// The second output has the length of each sequence, and the third the sum before the norm.
term_t embed_and_norm(const call_t &call) {
    enum input_t : uint8_t {
        ids,
        segment_ids,
        words,
        places,
        segments,
        gamma,
        beta,
        mask,
        place_ids
    };
    builder_t &b = call.b;
    require(call[ids]->rank() == 2, "its ids ", to_text(call[ids]->dims),
            " are not a batch of tokens");
    const auto rows_of = [&](input_t table, term_t indices) {
        return b.op(ops::Gather, {call[table], indices}, {{attr_t::mode, std::string("unsigned")}});
    };
    const term_t where =
        call.has_input(place_ids) ? call[place_ids] : b.sequence(call[ids]->dim(1));
    term_t sum = b.op(ops::Add, {rows_of(words, call[ids]), rows_of(places, where)});
    if (call.has_input(segment_ids) && call.has_input(segments))
        sum = b.op(ops::Add, {sum, rows_of(segments, call[segment_ids])});
    call.set_output(2, sum);

    term_t lengths = b.filled(0, dnnl_s32, {call[ids]->dim(0)});
    if (call.has_input(mask)) {
        const term_t is_token =
            b.op(op_kind(graft_op_equal), {call[mask], b.number(1, dnnl_s32)}, {}, dnnl_boolean);
        lengths =
            b.cast(reduce(b, ops::ReduceSum, b.cast(is_token, dnnl_f32), {1}, false), dnnl_s32);
    }
    call.set_output(1, lengths);
    return norm_of_sum(call, ops::LayerNorm, sum, call[gamma], call[beta]);
}

} // namespace

lowerings_t transformer_lowerings() {
    // Those after the fourth concern a cache or rotation, with which a node is left.
    const std::vector<std::string_view> attention_attributes = {"num_heads",
                                                                "scale",
                                                                "mask_filter_value",
                                                                "unidirectional",
                                                                "do_rotary",
                                                                "rotary_embedding_dim",
                                                                "past_present_share_buffer"};
    std::vector<std::string_view> with_widths = attention_attributes;
    with_widths.emplace_back("qkv_hidden_sizes");
    return {
        {.op = "com.microsoft.Attention",
         .lower = attention,
         .attributes = with_widths,
         .work = work_t::product,
         .why_not = [](const node_view_t &node) { return why_not_attention(node, 3, 4); }},
        {.op = "com.microsoft.QAttention",
         .lower = quantized_attention,
         .types = byte_types,
         .attributes = attention_attributes,
         .work = work_t::product,
         .why_not = why_not_quantized_attention},
        {.op = "com.microsoft.MultiHeadAttention",
         .lower = multi_head_attention,
         .attributes = attention_attributes,
         .work = work_t::product,
         .why_not = why_not_multi_head_attention},
        {.op = "com.microsoft.SkipLayerNormalization",
         .lower = skip_norm<ops::LayerNorm>,
         .attributes = {"epsilon"},
         .why_not = why_not_skip_norm},
        {.op = "com.microsoft.SkipSimplifiedLayerNormalization",
         .lower = skip_norm<ops::RMSNorm>,
         .attributes = {"epsilon"},
         .why_not = why_not_skip_norm},
        // ONNX Runtime's own kernel ignores `mask_index_type` too.
        {"com.microsoft.EmbedLayerNormalization",
         embed_and_norm,
         dnnl_s32,
         {"epsilon", "mask_index_type"}},
    };
}

} // namespace graft::provider
