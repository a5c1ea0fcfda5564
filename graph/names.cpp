#include "graph/names.hpp"

#include <algorithm>
#include <iomanip>
#include <utility>

#include "base/failure.hpp"
#include "graph/op_definition.hpp"

namespace graft {
namespace {

template <class Enum>
using table_t = std::initializer_list<std::pair<Enum, std::string_view>>;

#define ATTR(name) {attr_t::name, #name}

// clang-format off
constexpr table_t<attr_t> attributes = {
    ATTR(accumulation_mode), ATTR(alpha), ATTR(auto_broadcast), ATTR(auto_pad), ATTR(axes),
    ATTR(axis), ATTR(begin_norm_axis), ATTR(beta), ATTR(coordinate_transformation_mode),
    ATTR(data_format), ATTR(dilations), ATTR(dst_shape), ATTR(epsilon), ATTR(exclude_pad),
    ATTR(group_shape), ATTR(groups), ATTR(keep_dims), ATTR(keep_stats), ATTR(kernel), ATTR(max),
    ATTR(min), ATTR(mode), ATTR(momentum), ATTR(order), ATTR(output_padding), ATTR(pads_begin),
    ATTR(pads_end), ATTR(per_channel_broadcast), ATTR(qtype), ATTR(rounding_type), ATTR(scales),
    ATTR(shape), ATTR(sizes), ATTR(special_zero), ATTR(src_shape), ATTR(strides), ATTR(transpose_a),
    ATTR(transpose_b), ATTR(use_affine), ATTR(use_dst), ATTR(weights_format), ATTR(weights_shape),
    ATTR(zps),
    {extra_attr::starts, "starts"}, {extra_attr::ends, "ends"}, {extra_attr::value, "value"},
};

constexpr table_t<attribute_type_t> attribute_types = {
    {attribute_type_t::f32, "f32"}, {attribute_type_t::s64, "s64"},
    {attribute_type_t::boolean, "bool"}, {attribute_type_t::string, "string"},
    {attribute_type_t::f32_list, "f32[]"}, {attribute_type_t::s64_list, "s64[]"},
};

constexpr table_t<data_type_t> data_types = {
    {dnnl_data_type_undef, "undef"}, {dnnl_f32, "f32"}, {dnnl_bf16, "bf16"}, {dnnl_f16, "f16"},
    {dnnl_f8_e4m3, "f8_e4m3"}, {dnnl_f8_e5m2, "f8_e5m2"}, {dnnl_s64, "s64"}, {dnnl_s32, "s32"},
    {dnnl_s8, "s8"}, {dnnl_u8, "u8"}, {dnnl_s4, "s4"}, {dnnl_u4, "u4"}, {dnnl_boolean, "boolean"},
};

constexpr table_t<dnnl_graph_layout_type_t> layouts = {
    {dnnl_graph_layout_type_undef, "undef"}, {dnnl_graph_layout_type_any, "any"},
    {dnnl_graph_layout_type_strided, "strided"}, {dnnl_graph_layout_type_opaque, "opaque"},
};

constexpr table_t<dnnl_graph_tensor_property_t> properties = {
    {dnnl_graph_tensor_property_undef, "undef"},
    {dnnl_graph_tensor_property_variable, "variable"},
    {dnnl_graph_tensor_property_constant, "constant"},
    {dnnl_graph_tensor_property_host_scalar, "host_scalar"},
};

constexpr table_t<dnnl_fpmath_mode_t> fpmath_modes = {
    {dnnl_fpmath_mode_strict, "strict"}, {dnnl_fpmath_mode_bf16, "bf16"},
    {dnnl_fpmath_mode_f16, "f16"}, {dnnl_fpmath_mode_tf32, "tf32"}, {dnnl_fpmath_mode_any, "any"},
};

constexpr table_t<dnnl_engine_kind_t> engine_kinds = {
    {dnnl_any_engine, "any"}, {dnnl_cpu, "cpu"}, {dnnl_gpu, "gpu"},
};
// clang-format on

template <class Enum>
constexpr const table_t<Enum> &table() {
    return std::get<const table_t<Enum> &>(std::tie(
        attributes, attribute_types, data_types, layouts, properties, fpmath_modes, engine_kinds));
}

} // namespace

template <class Enum>
std::string_view names_t<Enum>::of(Enum value) {
    for (const auto &[candidate, name] : table<Enum>())
        if (candidate == value) return name;
    return "unknown";
}

template <class Enum>
std::optional<Enum> names_t<Enum>::parse(std::string_view name) {
    for (const auto &[value, candidate] : table<Enum>())
        if (candidate == name) return value;
    return std::nullopt;
}

template <>
std::string_view names_t<kind_t>::of(kind_t value) {
    const op_definition_t *definition = find_definition(value);
    return definition == nullptr ? "unknown" : definition->name;
}

template <>
std::optional<kind_t> names_t<kind_t>::parse(std::string_view name) {
    for (const op_definition_t &definition : op_definitions())
        if (definition.name == name) return definition.kind;
    return std::nullopt;
}

std::string printable(std::string_view name) {
    const auto byte_at = [&](size_t i) {
        return i < name.size() ? static_cast<unsigned char>(name[i]) : 0;
    };
    std::string result;
    for (size_t i = 0; i < name.size(); ++i) {
        // The second block of control characters takes two bytes in UTF-8.
        const bool is_pair = byte_at(i) == 0xC2 && (byte_at(i + 1) & 0xE0) == 0x80;
        if (is_pair || byte_at(i) < ' ' || byte_at(i) == 0x7F)
            result += text("<U+", std::hex, std::uppercase, std::setfill('0'), std::setw(4),
                           byte_at(is_pair ? ++i : i), '>');
        else
            result += name[i];
    }
    return result;
}

template struct names_t<attribute_type_t>;
template struct names_t<attr_t>;
template struct names_t<data_type_t>;
template struct names_t<dnnl_graph_layout_type_t>;
template struct names_t<dnnl_graph_tensor_property_t>;
template struct names_t<dnnl_fpmath_mode_t>;
template struct names_t<dnnl_engine_kind_t>;

} // namespace graft
