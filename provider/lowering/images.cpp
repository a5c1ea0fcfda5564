// Convolution, pooling and resizing.
#include <cmath>

#include "base/failure.hpp"
#include "provider/evaluation.hpp"
#include "provider/lowering/rows.hpp"
#include "provider/lowering/table.hpp"

namespace graft::provider {
namespace {

bool has_explicit_pads(const node_view_t &node) {
    return node.word("auto_pad", "NOTSET") == "NOTSET";
}

attributes_t window_attributes(const call_t &call) {
    const size_t axes = std::max<int64_t>(call[0]->rank() - 2, 0);
    const auto list = [&](const char *name, size_t count, int64_t usual) {
        integers_t values = call.list(name);
        if (values.empty()) values.assign(count, usual);
        require(values.size() == count, "its ", name, " do not fit ", to_text(call[0]->dims));
        return values;
    };
    const integers_t pads = list("pads", 2 * axes, 0);
    const auto middle = pads.begin() + std::ssize(pads) / 2;
    return {{attr_t::strides, list("strides", axes, 1)},
            {attr_t::dilations, list("dilations", axes, 1)},
            {attr_t::pads_begin, integers_t(pads.begin(), middle)},
            {attr_t::pads_end, integers_t(middle, pads.end())},
            {attr_t::auto_pad, has_explicit_pads(call) ? "None" : call.word("auto_pad", "")},
            {attr_t::data_format, std::string("NCX")}};
}

refusal_t why_not_window(const node_view_t &node) {
    int64_t axes = std::ssize(node.list("kernel_shape"));
    if (axes == 0 && node.has_input(1)) axes = node.input(1).rank() - 2;
    if (axes < 1 || axes > 3) return "it is not known to have one to three spatial axes";
    const std::string mode = node.word("auto_pad", "NOTSET");
    const bool is_known =
        has_explicit_pads(node) || mode == "VALID" || mode == "SAME_UPPER" || mode == "SAME_LOWER";
    return is_known ? nullptr : "Graft does not know its auto_pad";
}

/// The core lets a lone window hang over the end, where ONNX has no result.
void check_window_fits(const call_t &call, const attributes_t &window, const integers_t &kernel) {
    if (call.word("auto_pad", "").starts_with("SAME")) return;
    const auto list = [&](attr_t name) { return std::get<integers_t>(window.at(name)); };
    for (size_t axis = 0; axis < kernel.size(); ++axis) {
        const int64_t span = (kernel[axis] - 1) * list(attr_t::dilations)[axis] + 1;
        const int64_t padded =
            call[0]->dims[axis + 2] + list(attr_t::pads_begin)[axis] + list(attr_t::pads_end)[axis];
        require(span <= padded, "a window of ", span, " does not fit ", to_text(call[0]->dims));
    }
}

term_t convolution(const call_t &call) {
    attributes_t attributes = window_attributes(call);
    attributes.insert(
        {{attr_t::groups, call.integer("group", 1)}, {attr_t::weights_format, std::string("OIX")}});
    const term_t result = call.b.op(ops::Convolution, call.operands(), attributes);
    check_window_fits(call, attributes, {call[1]->dims.begin() + 2, call[1]->dims.end()});
    return result;
}

term_t transposed_convolution(const call_t &call) {
    attributes_t attributes = window_attributes(call);
    attributes.insert({{attr_t::groups, call.integer("group", 1)},
                       {attr_t::weights_format, std::string("IOX")},
                       {attr_t::output_padding, call.list("output_padding")}});
    return call.b.op(ops::ConvTranspose, call.operands(), std::move(attributes));
}

refusal_t why_not_transposed_convolution(const node_view_t &node) {
    return has_explicit_pads(node) ? why_not_window(node) : "its pads are not explicit";
}

/// As more padding at the end. A window that would begin in the padding does not count.
void round_size_up(attributes_t &window, const dims_t &image) {
    const auto list = [&](attr_t name) -> integers_t & {
        return std::get<integers_t>(window.at(name));
    };
    for (size_t axis = 0; axis + 2 < image.size(); ++axis) {
        const int64_t stride = list(attr_t::strides)[axis];
        const int64_t span = (list(attr_t::kernel)[axis] - 1) * list(attr_t::dilations)[axis] + 1;
        const int64_t unpadded_end = list(attr_t::pads_begin)[axis] + image[axis + 2];
        int64_t &pad_end = list(attr_t::pads_end)[axis];
        const int64_t travel = unpadded_end + pad_end - span;
        require(stride > 0 && travel > -stride, "a window of ", span, " does not fit ",
                to_text(image));
        int64_t last_start = round_up(std::max<int64_t>(travel, 0), stride);
        if (last_start >= unpadded_end) last_start -= stride;
        pad_end = std::max<int64_t>(last_start + span - unpadded_end, 0);
    }
}

template <kind_t Kind>
term_t pool(const call_t &call) {
    attributes_t attributes = window_attributes(call);
    const integers_t kernel = call.list("kernel_shape");
    require(std::ssize(kernel) + 2 == call[0]->rank(), "its kernel does not fit ",
            to_text(call[0]->dims));
    attributes[attr_t::kernel] = kernel;
    if (Kind == ops::AvgPool) attributes[attr_t::exclude_pad] = !call.flag("count_include_pad");
    if (call.flag("ceil_mode")) round_size_up(attributes, call[0]->dims);
    return call.b.op(Kind, {call[0]}, std::move(attributes));
}

refusal_t why_not_pool(const node_view_t &node) {
    if (node.flag("ceil_mode") && (!has_explicit_pads(node) || node.flag("count_include_pad")))
        return "it rounds its size up, and counts padding or leaves it open";
    const refusal_t refusal = why_not_one_output(node);
    return refusal != nullptr ? refusal : why_not_window(node);
}

template <kind_t Kind>
term_t global_pool(const call_t &call) {
    require(call[0]->rank() >= 3, "its input ", to_text(call[0]->dims), " has no spatial axis");
    const dims_t axes = identity_order(call[0]->rank());
    return reduce(call.b, Kind, call[0], {axes.begin() + 2, axes.end()}, true);
}

/// The core's word for it, or null.
const char *origin_of_resize(const node_view_t &node, bool has_scales) {
    const std::string origin = node.word("coordinate_transformation_mode", "half_pixel");
    const std::string mode = node.word("mode", "nearest");
    // Under other factors ONNX Runtime rounds positions in f32, and may pick another element.
    if (mode == "nearest")
        return has_scales && origin == "asymmetric" && node.word("nearest_mode", "") == "floor"
                   ? "asymmetric"
                   : nullptr;
    if (mode != "linear") return nullptr;
    if (origin == "align_corners") return "align_corners";
    // PyTorch's differs only where an axis shrinks to one element.
    return origin == "half_pixel" || (has_scales && origin == "pytorch_half_pixel") ? "half_pixel"
                                                                                    : nullptr;
}

refusal_t why_not_resize(const node_view_t &node) {
    constexpr int first_opset = 11;
    if (node.version() < first_opset) return "its opset is too old";
    if (node.flag("antialias") || node.flag("exclude_outside") ||
        node.word("keep_aspect_ratio_policy", "stretch") != "stretch")
        return "Graft has only the plain forms of it";
    const bool has_scales = !node.has_input(3);
    if (origin_of_resize(node, has_scales) == nullptr) return "Graft does not have its mode";
    if (!has_scales) return nullptr;
    const host_tensor_t *scales = node.constant(2);
    const auto is_whole = [](float scale) { return scale >= 1 && scale == std::floor(scale); };
    return scales != nullptr && scales->size() <= DNNL_MAX_NDIMS &&
                   std::ranges::all_of(scales->floats(), is_whole)
               ? nullptr
               : "its scales are not constant whole numbers";
}

term_t resize(const call_t &call) {
    builder_t &b = call.b;
    term_t x = call[0];
    integers_t sizes = call.integers(3);
    const std::vector<float> scales =
        sizes.empty() ? evaluate(call[2]).floats() : std::vector<float>{};
    require(std::ssize(sizes) + std::ssize(scales) == x->rank(), "its sizes do not fit ",
            to_text(x->dims));
    for (size_t axis = 0; axis < scales.size(); ++axis)
        sizes.push_back(static_cast<int64_t>(
            std::min(static_cast<double>(x->dims[axis]) * scales[axis], 0x1p62)));
    if (contains(sizes, 0)) return b.filled(0, x->type, {sizes.begin(), sizes.end()});

    const auto interpolate = [&](term_t image, integers_t spatial, const char *format) {
        return b.op(ops::Interpolate, {image},
                    {{attr_t::mode, call.word("mode", "nearest")},
                     {attr_t::coordinate_transformation_mode,
                      std::string(origin_of_resize(call, !scales.empty()))},
                     {attr_t::sizes, std::move(spatial)},
                     {attr_t::data_format, std::string(format)}});
    };
    constexpr int64_t most_axes = 5;
    if (x->rank() >= 3 && x->rank() <= most_axes && sizes[0] == x->dims[0] &&
        sizes[1] == x->dims[1])
        return interpolate(x, {sizes.begin() + 2, sizes.end()}, "NCX");

    // It is no image with its channels first, so the axes are resized in turn.
    for (int64_t axis = 0; axis < x->rank(); ++axis) {
        dims_t dims = x->dims;
        if (dims[axis] == sizes[axis]) continue;
        const int64_t outer = product({dims.begin(), dims.begin() + axis});
        const int64_t inner = product({dims.begin() + axis + 1, dims.end()});
        const term_t lines = b.reshape(x, {outer, std::exchange(dims[axis], sizes[axis]), inner});
        x = b.reshape(interpolate(lines, {sizes[axis]}, "NXC"), dims);
    }
    return x;
}

} // namespace

lowerings_t image_lowerings() {
    return {
        {.op = "Conv",
         .lower = convolution,
         .attributes = {"auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"},
         .work = work_t::product,
         .why_not = why_not_window},
        {.op = "ConvTranspose",
         .lower = transposed_convolution,
         .attributes = {"auto_pad", "dilations", "group", "kernel_shape", "output_padding", "pads",
                        "strides"},
         .work = work_t::product,
         .why_not = why_not_transposed_convolution},
        {.op = "AveragePool",
         .lower = pool<ops::AvgPool>,
         .attributes = {"auto_pad", "ceil_mode", "count_include_pad", "dilations", "kernel_shape",
                        "pads", "strides"},
         .why_not = why_not_pool},
        {.op = "MaxPool",
         .lower = pool<ops::MaxPool>,
         .attributes = {"auto_pad", "ceil_mode", "dilations", "kernel_shape", "pads",
                        "storage_order", "strides"},
         .why_not = why_not_pool},
        {"GlobalAveragePool", global_pool<ops::ReduceMean>},
        {"GlobalMaxPool", global_pool<ops::ReduceMax>},
        // The cubic coefficient and the value for extrapolation concern modes that are left.
        {.op = "Resize",
         .lower = resize,
         .attributes = {"antialias", "coordinate_transformation_mode", "cubic_coeff_a",
                        "exclude_outside", "extrapolation_value", "keep_aspect_ratio_policy",
                        "mode", "nearest_mode"},
         .deciding = {2, 3},
         .why_not = why_not_resize},
    };
}

} // namespace graft::provider
