#include "tests/support/random_spelling.hpp"

#include "base/failure.hpp"
#include "harness/builder.hpp"
#include "harness/reference.hpp"
#include "tests/support/random_graph.hpp"

namespace graft::test {
namespace {

using enum kind_t;
using harness::attributes_t;
using harness::shape_t;

/// The usual spelling is the one that a failure shrinks to.
bool one_in(size_t cases) {
    return below(cases) == static_cast<int64_t>(cases) - 1;
}

/// Few lengths, so that two axes often have the same one and a wrong axis still fits.
int64_t some_length() {
    return pick<int64_t>({2, 3, 4, 1, 8});
}

shape_t some_shape(int64_t rank) {
    shape_t shape(rank);
    std::ranges::generate(shape, [&] { return rank > 4 ? 1 + below(3) : some_length(); });
    return shape;
}

shape_t some_list(int64_t count, const shape_t &choices) {
    shape_t list(count);
    std::ranges::generate(list, [&] { return pick(choices); });
    return list;
}

/// A shape that broadcasts to the given one.
shape_t thinned(shape_t shape) {
    for (int64_t &length : shape)
        if (one_in(3)) length = 1;
    return {shape.begin() + below(shape.size() + 1), shape.end()};
}

/// Counted from either end.
int64_t spelled_axis(int64_t axis, int64_t rank) {
    return one_in(2) ? axis - std::max<int64_t>(rank, 1) : axis;
}

/// Sets the attribute, but may leave it out if it has its default value.
template <class T>
void spell(attributes_t &attributes, attr_t name, const T &value, const T &by_default) {
    if (value != by_default || one_in(2)) attributes[name] = value;
}

/// Draws one of the words, of which the first is the default.
std::string spell_word(attributes_t &attributes, attr_t name,
                       const std::vector<std::string> &words) {
    const std::string word = pick(words);
    spell(attributes, name, word, words[0]);
    return word;
}

bool spell_flag(attributes_t &attributes, attr_t name, bool by_default) {
    const bool flag = one_in(2);
    spell(attributes, name, flag, by_default);
    return flag;
}

/// The shapes of what the ops make, or nothing if the reference has no meaning for the graph.
std::optional<std::map<size_t, shape_t>> shapes_made_in(const graph_file_t &file) {
    harness::arrays_t inputs;
    for (const op_t &op : file.ops) {
        for (const logical_tensor_t &input : op.inputs) {
            if (input.ndims < 0) continue;
            const shape_t shape(input.dims, input.dims + input.ndims);
            inputs[input.id] = {shape, std::vector(harness::count_of(shape), 1.0)};
        }
    }
    std::map<size_t, shape_t> shapes;
    const auto note = [&](const op_t &op, const std::vector<harness::array_t> &outputs) {
        for (size_t i = 0; i < op.outputs.size(); ++i)
            shapes[op.outputs[i].id] = outputs[i].shape;
    };
    try {
        harness::evaluate(file.ops, inputs, false, note);
        return shapes;
    } catch (const failure_t &) {
        return std::nullopt;
    }
}

/// Each step appends an op that reads `x_`, and leaves its result there.
class speller_t {
public:
    graph_file_t generate(family_t family) {
        const bool follows_product = one_in(2);
        const bool needs_image = family == family_t::pools;
        shape_ = some_shape(needs_image ? pick<int64_t>({4, 3, 5})
                                        : pick<int64_t>({2, 3, 4, 4, 3, 1, 5, 6, 0}));
        const bool has_own_types = family == family_t::rows || family == family_t::quantization;
        if (!has_own_types && one_in(4)) floats_ = dnnl_bf16;
        x_ = tensor(shape_);
        std::vector<step_t> steps = {step_of(family)};
        if (follows_product) steps.insert(steps.begin(), &speller_t::product);
        // The maximum of nothing but padding is the lowest float, on which a product overflows.
        if (family != family_t::pools && one_in(3)) steps.push_back(&speller_t::product);
        if (one_in(6)) steps.push_back(&speller_t::binary);

        std::optional<std::map<size_t, shape_t>> shapes;
        for (const step_t step : steps) {
            (this->*step)();
            shapes = shapes_made_in(g_.file());
            if (!shapes) break;
            shape_ = shapes->at(x_);
        }
        // Most frameworks know every shape, and stock checks less when it is told them.
        if (shapes && one_in(2))
            for (const auto &[id, shape] : *shapes)
                g_.declare(id, shape);
        for (const auto &[id, shape] : statistics_)
            g_.declare(id, shape);
        return g_.file();
    }

private:
    using step_t = void (speller_t::*)();

    static step_t step_of(family_t family) {
        using s = speller_t;
        switch (family) {
        case family_t::products: return &s::product;
        case family_t::pools: return &s::pool;
        case family_t::per_channel: return pick<step_t>({&s::bias_add, &s::prelu, &s::batch_norm});
        case family_t::rows: return pick<step_t>({&s::norm, &s::softmax, &s::reduction});
        case family_t::quantization: return &s::quantization;
        case family_t::views: return pick<step_t>({&s::concat, &s::reshape, &s::transpose});
        default: return pick<step_t>({&s::binary, &s::select});
        }
    }

    int64_t rank() const { return std::ssize(shape_); }
    bool is_image() const { return rank() >= 3 && rank() <= 5; }
    int64_t some_axis() const { return below(std::max<int64_t>(rank(), 1)); }
    int64_t length_of(int64_t axis) const { return axis >= 0 && axis < rank() ? shape_[axis] : 1; }

    /// Mostly dense. Otherwise its axes are in another order, have gaps, or one is broadcast.
    size_t tensor(const shape_t &shape, data_type_t type = harness::no_type) {
        if (type == harness::no_type) type = floats_;
        shape_t strides = harness::row_major_strides(shape);
        if (!shape.empty() && one_in(4)) {
            int64_t stride = 1 + below(2);
            for (const int64_t axis : shuffled_axes(shape.size())) {
                strides[axis] = stride;
                stride *= shape[axis];
            }
            if (one_in(3)) strides[below(shape.size())] = 0;
        }
        return one_in(2) ? g_.constant(shape, strides, type) : g_.input(shape, strides, type);
    }

    /// A shape for one value to each index of the axis.
    shape_t list_along(int64_t axis) const {
        const int64_t length = length_of(axis);
        if (one_in(16)) return {length + 1};
        if (!one_in(3)) return {length};
        shape_t aligned(rank(), 1);
        if (axis >= 0 && axis < rank()) aligned[axis] = length;
        return pick<shape_t>({aligned, {1, length}, {length, 1}, {length, 1, 1}, {1}, {}});
    }

    /// Draws a data format, and returns the axis of the channels.
    int64_t spell_format(attributes_t &attributes) const {
        const bool is_first = spell_word(attributes, attr_t::data_format, {"NXC", "NCX"}) == "NCX";
        return is_first ? 1 : rank() - 1;
    }

    /// With a scale for each index of the axis if there is one. It may name another axis instead.
    size_t quantizing(bool encodes, size_t data, const shape_t &shape, std::optional<int64_t> axis,
                      bool is_dynamic) {
        attributes_t attributes;
        int64_t count = axis && !one_in(12) ? shape[*axis] : 1;
        if (one_in(20)) ++count;
        spell<std::string>(attributes, attr_t::qtype, axis ? "per_channel" : "per_tensor",
                           "per_tensor");
        const int64_t named = axis && !one_in(4) ? spelled_axis(*axis, std::ssize(shape)) : 1;
        spell<int64_t>(attributes, attr_t::axis, named, 1);
        const data_type_t type = encodes ? pick<data_type_t>({dnnl_u8, dnnl_s8}) : dnnl_f32;

        if (is_dynamic) {
            const auto list = [&] {
                return one_in(2) ? pick<shape_t>({{count, 1}, {1, count}, {1, count, 1}})
                                 : shape_t{count};
            };
            std::vector inputs = {data, tensor(count == 1 && one_in(4) ? shape_t{} : list())};
            if (one_in(2))
                inputs.push_back(tensor(one_in(6) ? shape_t{1} : list(),
                                        pick<data_type_t>({dnnl_s32, dnnl_s8, dnnl_u8})));
            return g_.op(encodes ? DynamicQuantize : DynamicDequantize, inputs, attributes, type);
        }
        // All differ, so that scales along a wrong axis show.
        std::vector<float> scales(count);
        for (int64_t i = 0; i < count; ++i)
            scales[i] = 0.011F + 0.003F * static_cast<float>(i);
        attributes[attr_t::scales] = scales;
        if (one_in(2))
            attributes[attr_t::zps] =
                some_list(one_in(6) ? 1 : count, one_in(2) ? shape_t{0, 3, 7} : shape_t{0});
        return g_.op(encodes ? Quantize : Dequantize, {data}, attributes, type);
    }

    /// Per tensor. If `x_` is an input, codes take its place.
    void dequantize_source() {
        const size_t codes = g_[x_].ndims >= 0
                                 ? tensor(shape_, pick<data_type_t>({dnnl_u8, dnnl_s8}))
                                 : quantizing(true, x_, shape_, std::nullopt, false);
        x_ = quantizing(false, codes, shape_, std::nullopt, false);
    }

    /// Plain, or dequantized. In that case the source mostly is too.
    size_t weights(const shape_t &shape, int64_t output_axis) {
        if (floats_ != dnnl_f32 || one_in(2)) return tensor(shape);
        if (!one_in(3)) dequantize_source();
        const auto axis = one_in(4) ? std::nullopt : std::optional(output_axis);
        return quantizing(false, tensor(shape, dnnl_s8), shape, axis, one_in(5));
    }

    void product() {
        if (rank() == 0) return binary();
        is_image() && one_in(2) ? convolution() : matmul();
    }

    void matmul() {
        attributes_t attributes;
        const bool flips_source = spell_flag(attributes, attr_t::transpose_a, false) && rank() > 1;
        const bool flips_weights = spell_flag(attributes, attr_t::transpose_b, false);
        const int64_t depth = shape_[rank() - (flips_source ? 2 : 1)];
        const int64_t rows = length_of(rank() - (flips_source ? 1 : 2));
        const bool is_vector = one_in(6);
        const int64_t cols = is_vector ? 1 : some_length();

        shape_t shape = {depth};
        if (!is_vector) {
            shape = flips_weights ? shape_t{cols, depth} : shape_t{depth, cols};
            shape_t batches;
            if (one_in(3))
                batches = rank() > 2 ? thinned({shape_.begin(), shape_.end() - 2}) : some_shape(1);
            shape.insert(shape.begin(), batches.begin(), batches.end());
        }
        const int64_t output_axis = std::ssize(shape) - (flips_weights && !is_vector ? 2 : 1);
        const size_t right = weights(shape, output_axis);
        std::vector inputs = {x_, right};
        if (one_in(2))
            inputs.push_back(tensor(pick<shape_t>(
                {{cols}, {1, cols}, {rows, cols}, {rows, 1}, {1}, {}, {1, 1, cols}, {rows}})));
        x_ = g_.op(MatMul, inputs, attributes);
    }

    static attributes_t window_attributes(int64_t axes) {
        attributes_t attributes = {{attr_t::strides, some_list(axes + one_in(20), {1, 2, 3})}};
        for (const attr_t name : {attr_t::pads_begin, attr_t::pads_end})
            attributes[name] = some_list(one_in(12) ? 0 : axes + one_in(20), {0, 1, 1, 2});
        spell_word(attributes, attr_t::auto_pad,
                   {"None", "None", "None", "SAME_UPPER", "SAME_LOWER", "VALID"});
        return attributes;
    }

    void convolution() {
        const int64_t axes = rank() - 2;
        attributes_t attributes = window_attributes(axes);
        attributes[attr_t::dilations] = some_list(axes, {1, 1, 1, 2});
        const int64_t channels = shape_[spell_format(attributes)];
        const auto groups = pick<int64_t>({1, 1, channels, channels % 2 == 0 ? 2 : 1});
        spell<int64_t>(attributes, attr_t::groups, groups, 1);
        const int64_t outputs = groups * (groups == 1 ? some_length() : 1 + below(2));

        shape_t shape = some_list(axes, {1, 2, 3});
        const bool outputs_first =
            spell_word(attributes, attr_t::weights_format, {"XIO", "OIX"}) == "OIX";
        if (outputs_first)
            shape.insert(shape.begin(), {outputs, channels / groups});
        else
            shape.insert(shape.end(), {channels / groups, outputs});
        const size_t filter = weights(shape, outputs_first ? 0 : rank() - 1);
        std::vector inputs = {x_, filter};
        if (one_in(3))
            inputs.push_back(tensor(
                one_in(3) ? pick<shape_t>({{1, outputs}, {outputs, 1, 1}, {1}, {outputs + 1}})
                          : shape_t{outputs}));
        x_ = g_.op(Convolution, inputs, attributes);
    }

    void pool() {
        if (!is_image()) return binary();
        const int64_t axes = rank() - 2;
        const auto kind = pick<kind_t>({MaxPool, AvgPool});
        attributes_t attributes = window_attributes(axes);
        attributes[attr_t::kernel] = some_list(one_in(20) ? axes + 1 : axes, {2, 3, 1});
        spell_format(attributes);
        spell_word(attributes, attr_t::rounding_type, {"floor", "ceil"});
        if (kind == AvgPool) attributes[attr_t::exclude_pad] = one_in(2);
        if (kind == MaxPool && one_in(2))
            attributes[attr_t::dilations] = some_list(axes + below(2), {1, 2});

        const bool is_quantized = floats_ == dnnl_f32 && one_in(5);
        if (is_quantized) dequantize_source();
        x_ = g_.op(kind, {x_}, attributes);
        if (is_quantized) x_ = g_.per_tensor(Quantize, x_, dnnl_s8, 0.011F);
        if (is_quantized) x_ = g_.per_tensor(Dequantize, x_, dnnl_f32, 0.011F);
    }

    void bias_add() {
        attributes_t attributes;
        const int64_t named = spell_format(attributes);
        // The bias may be meant for the other format, which a product before it has.
        const int64_t axis = one_in(2) ? pick<int64_t>({1, rank() - 1}) : named;
        x_ = g_.op(BiasAdd, {x_, tensor(list_along(axis))}, attributes);
    }

    void prelu() {
        attributes_t attributes;
        const int64_t channels = spell_format(attributes);
        const bool by_channel = spell_flag(attributes, attr_t::per_channel_broadcast, true);
        const shape_t slopes =
            one_in(3) ? thinned(shape_) : list_along(by_channel ? channels : rank() - 1);
        x_ = g_.op(PReLU, {x_, tensor(slopes)}, attributes);
    }

    void batch_norm() {
        attributes_t attributes = {{attr_t::epsilon, 1e-3F}};
        const int64_t axis = spell_format(attributes);
        const shape_t shape = list_along(axis);
        std::vector inputs = {x_};
        while (inputs.size() < 5)
            inputs.push_back(tensor(one_in(8) ? list_along(axis) : shape));
        x_ = g_.op(BatchNormInference, inputs, attributes);
    }

    void norm() {
        const auto kind = pick<kind_t>({LayerNorm, LayerNorm, RMSNorm});
        attributes_t attributes;
        const int64_t first = spelled_axis(one_in(6) ? some_axis() : rank() - 1, rank());
        spell<int64_t>(attributes, attr_t::begin_norm_axis, first, -1);
        spell(attributes, attr_t::epsilon, pick<float>({1e-5F, 0.25F}), 1e-5F);

        std::vector inputs = {x_};
        const bool is_affine =
            kind == RMSNorm ? one_in(2) : spell_flag(attributes, attr_t::use_affine, true);
        // Some callers pass parameters that they do not want used.
        if (is_affine || one_in(6)) {
            inputs.push_back(tensor(list_along(rank() - 1)));
            if (kind == LayerNorm) inputs.push_back(tensor(list_along(rank() - 1)));
        }
        const bool has_statistics =
            kind == LayerNorm && spell_flag(attributes, attr_t::keep_stats, true);
        x_ = g_.op(kind, inputs, attributes);
        if (!has_statistics) return;

        const std::array statistics = {g_.statistic(), g_.statistic()};
        if (rank() == 0 || !one_in(2)) return;
        const shape_t rows(shape_.begin(), shape_.end() - 1);
        shape_t columns = rows;
        columns.push_back(1);
        const auto shape = pick<shape_t>({columns, columns, rows, {harness::count_of(rows)}});
        for (const size_t id : statistics)
            statistics_[id] = shape;
    }

    void softmax() {
        const auto kind = pick<kind_t>({SoftMax, LogSoftmax});
        attributes_t attributes;
        const int64_t axis = some_axis();
        spell<int64_t>(attributes, attr_t::axis, spelled_axis(axis, rank()),
                       kind == SoftMax ? 1 : -1);
        if (kind == SoftMax) spell_word(attributes, attr_t::mode, {"none", "inf_as_zero"});
        x_ = g_.op(kind, {x_}, attributes);
        if (kind == SoftMax && one_in(6)) g_.statistic();
    }

    void reduction() {
        shape_t axes(pick<size_t>({1, 1, 2, 3, 0}));
        std::ranges::generate(axes, [&] { return spelled_axis(some_axis(), rank()); });
        attributes_t attributes;
        if (!one_in(20)) attributes[attr_t::axes] = axes;
        spell_flag(attributes, attr_t::keep_dims, false);
        const auto kind = pick<kind_t>(
            {ReduceSum, ReduceMean, ReduceMax, ReduceMin, ReduceProd, ReduceL1, ReduceL2});
        x_ = g_.op(kind, {x_}, attributes);
    }

    void quantization() {
        const auto axis = rank() > 0 && !one_in(3) ? std::optional(some_axis()) : std::nullopt;
        const bool is_input = g_[x_].ndims >= 0;
        const size_t codes = is_input && one_in(2)
                                 ? tensor(shape_, pick<data_type_t>({dnnl_u8, dnnl_s8}))
                                 : quantizing(true, x_, shape_, axis, one_in(2));
        x_ = quantizing(false, codes, shape_, axis, one_in(2));
        if (g_[codes].ndims < 0 && one_in(2)) g_.op(End, {codes});
    }

    void concat() {
        const int64_t axis = some_axis();
        std::vector inputs = {x_};
        for (int64_t more = below(4); more > 0; --more) {
            shape_t shape = shape_;
            if (rank() > 0) shape[axis] = pick<int64_t>({1, 2, 3, 0});
            inputs.insert(inputs.begin() + below(2), one_in(5) ? x_ : tensor(shape));
        }
        x_ = g_.op(Concat, inputs, {{attr_t::axis, spelled_axis(axis, rank())}});
    }

    void reshape() {
        // Some axes stay, and the others become one.
        shape_t shape(shape_.begin(), shape_.begin() + below(shape_.size() + 1));
        const int64_t rest = harness::count_of(shape_) / harness::count_of(shape);
        const bool special_zero = one_in(2);
        for (int64_t &length : shape)
            if (special_zero && one_in(2)) length = 0;
        if (rest > 1 || one_in(2)) shape.push_back(one_in(2) ? -1 : rest);
        if (one_in(4)) shape.push_back(1);
        x_ = g_.op(StaticReshape, {x_},
                   {{attr_t::shape, shape}, {attr_t::special_zero, special_zero}});
    }

    void transpose() {
        shape_t order = shuffled_axes(one_in(5) ? 0 : shape_.size());
        for (int64_t &axis : order)
            axis = spelled_axis(axis, rank());
        x_ = g_.transpose(x_, order);
    }

    /// Mostly one that broadcasts to `x_`. Otherwise `x_` has to broadcast too.
    shape_t partner_shape() const {
        if (one_in(3)) return shape_;
        shape_t shape = shape_;
        if (one_in(4)) {
            std::ranges::replace(shape, 1, 3);
            if (one_in(2)) shape.insert(shape.begin(), 2);
        }
        return thinned(shape);
    }

    static attributes_t broadcast_attributes() {
        attributes_t attributes;
        spell_word(attributes, attr_t::auto_broadcast, {"numpy", "numpy", "numpy", "none"});
        return attributes;
    }

    void binary() {
        const auto kind =
            pick<kind_t>({Add, Multiply, Subtract, Divide, Maximum, Minimum, SquaredDifference});
        std::vector inputs = {x_, one_in(10) ? x_ : tensor(partner_shape())};
        // A computed divisor may be zero on one side only.
        if (kind == Divide) inputs[1] = tensor(partner_shape());
        if (kind != Divide && one_in(2)) std::swap(inputs[0], inputs[1]);
        x_ = g_.op(kind, inputs, broadcast_attributes());
    }

    void select() {
        const size_t condition =
            one_in(4) ? g_.op(GreaterEqual, {tensor(partner_shape()), tensor(partner_shape())})
                      : tensor(partner_shape(), dnnl_boolean);
        std::vector inputs = {condition, x_, tensor(partner_shape())};
        if (one_in(2)) std::swap(inputs[1], inputs[2]);
        x_ = g_.op(Select, inputs, broadcast_attributes());
    }

    harness::builder_t g_;
    data_type_t floats_ = dnnl_f32;
    size_t x_ = 0;
    shape_t shape_;                        ///< Of `x_`.
    std::map<size_t, shape_t> statistics_; ///< The shapes that they are to be declared with.
};

} // namespace

graph_file_t draw_spelling(family_t family) {
    return speller_t().generate(family);
}

} // namespace graft::test
