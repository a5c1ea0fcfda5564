// The words in which graph/op_table.hpp is written: what many of its rows have in common.
#pragma once

#include "graph/op_definition.hpp"
#include "graph/shape_rules.hpp"

namespace graft::op_table {

using enum attribute_type_t;
using attributes_t = op_definition_t::attributes_t;
using overloads_t = op_definition_t::overloads_t;

// Attributes.

constexpr attribute_definition_t required(attr_t name, attribute_type_t type) {
    return {.name = name, .type = type, .is_required = true};
}

constexpr attribute_definition_t optional(attr_t name, attribute_type_t type) {
    return {.name = name, .type = type};
}

constexpr attribute_definition_t number(attr_t name, float usual) {
    return {.name = name, .type = f32, .default_number = usual};
}

constexpr attribute_definition_t integer(attr_t name, int usual) {
    return {.name = name, .type = s64, .default_number = usual};
}

constexpr attribute_definition_t flag(attr_t name, bool usual) {
    return {.name = name, .type = boolean, .default_number = usual ? 1 : 0};
}

/// The first word is the default.
constexpr attribute_definition_t one_of(attr_t name,
                                        std::initializer_list<std::string_view> words) {
    return {.name = name, .type = string, .words = words};
}

inline constexpr auto auto_broadcast = one_of(attr_t::auto_broadcast, {"numpy", "none"});
inline constexpr auto auto_pad =
    one_of(attr_t::auto_pad, {"None", "SAME_UPPER", "SAME_LOWER", "VALID"});
inline constexpr auto begin_norm_axis = integer(attr_t::begin_norm_axis, -1);
inline constexpr auto data_format = one_of(attr_t::data_format, {"NXC", "NCX"});
inline constexpr auto epsilon = number(attr_t::epsilon, 1e-5F);
inline constexpr auto group_shape = optional(attr_t::group_shape, s64_list);
inline constexpr auto groups = integer(attr_t::groups, 1);
inline constexpr auto keep_stats = flag(attr_t::keep_stats, true);
inline constexpr auto kernel = required(attr_t::kernel, s64_list);
inline constexpr auto pads_begin = required(attr_t::pads_begin, s64_list);
inline constexpr auto pads_end = required(attr_t::pads_end, s64_list);
inline constexpr auto qtype = one_of(attr_t::qtype, {"per_tensor", "per_channel", "per_group"});
inline constexpr auto rounding_type = one_of(attr_t::rounding_type, {"floor", "ceil"});
inline constexpr auto strides = required(attr_t::strides, s64_list);
inline constexpr auto use_affine = flag(attr_t::use_affine, true);
inline constexpr auto weights_format = one_of(attr_t::weights_format, {"XIO", "OIX"});

// Types.

inline constexpr types_t floats = {dnnl_f32, dnnl_bf16, dnnl_f16};
inline constexpr types_t bytes = {dnnl_s8, dnnl_u8};
inline constexpr types_t nibbles = {dnnl_s4, dnnl_u4};
inline constexpr types_t whole_numbers = {dnnl_s32, dnnl_s64, dnnl_boolean};
/// All types whose elements begin on a byte.
inline constexpr types_t whole_bytes = {floats, bytes, whole_numbers};

constexpr overload_t all(types_t types) {
    return {types, types, types};
}

inline constexpr overloads_t on_floats = {all(floats)};
inline constexpr overloads_t on_booleans = {all(dnnl_boolean)};
inline constexpr overloads_t on_numbers = {all(floats), all(dnnl_s32), all(dnnl_s64)};
inline constexpr overloads_t on_numbers_or_booleans = {all(floats), all(dnnl_s32), all(dnnl_s64),
                                                       all(dnnl_boolean)};
inline constexpr overloads_t keeping_any_type = {{whole_bytes, {}, whole_bytes, true}};

// Whole rows.

/// Without a list of attributes, it requires those that its function takes.
constexpr op_definition_t unary(kind_t kind, std::string_view name, vector_function_t function,
                                attributes_t attributes = {}, overloads_t types = on_floats) {
    if (attributes.size() == 0 && function.b != attr_t::undef)
        attributes = {required(function.a, f32), required(function.b, f32)};
    else if (attributes.size() == 0 && function.a != attr_t::undef)
        attributes = {required(function.a, f32)};
    return {kind,       name,  family_t::unary, {"src"}, {"dst"},
            attributes, types, &shapes::same,   function};
}

constexpr op_definition_t binary(kind_t kind, std::string_view name, std::string_view function,
                                 overloads_t types) {
    return {.kind = kind,
            .name = name,
            .family = family_t::binary,
            .inputs = {"src_0", "src_1"},
            .outputs = {"dst"},
            .attributes = {auto_broadcast},
            .types = types,
            .shape = &shapes::broadcast,
            .function = {function}};
}

constexpr op_definition_t commutative(op_definition_t row) {
    row.is_commutative = true;
    return row;
}

constexpr op_definition_t comparison(kind_t kind, std::string_view name,
                                     std::string_view function) {
    op_definition_t row = binary(kind, name, function,
                                 {{floats, floats, dnnl_boolean},
                                  {dnnl_s32, dnnl_s32, dnnl_boolean},
                                  {dnnl_s64, dnnl_s64, dnnl_boolean}});
    row.family = family_t::comparison;
    return row;
}

constexpr op_definition_t dynamic_quantization(kind_t kind, std::string_view name,
                                               family_t family) {
    constexpr overload_t encoding = {floats, {floats, bytes, dnnl_s32}, bytes};
    constexpr overload_t decoding = {{bytes, nibbles}, {floats, bytes, nibbles, dnnl_s32}, floats};
    return {.kind = kind,
            .name = name,
            .family = family,
            .inputs = {"src", "scales", "zps?"},
            .outputs = {"dst"},
            .attributes = {qtype, integer(attr_t::axis, 1), group_shape},
            .types = {family == family_t::quantizer ? encoding : decoding},
            .shape = &shapes::quantization};
}

constexpr op_definition_t static_quantization(kind_t kind, std::string_view name, family_t family) {
    op_definition_t row = dynamic_quantization(kind, name, family);
    row.inputs = {"src"};
    row.attributes = {required(attr_t::scales, f32_list), optional(attr_t::zps, s64_list), qtype,
                      integer(attr_t::axis, 1), group_shape};
    return row;
}

constexpr op_definition_t reduction(kind_t kind, std::string_view name, std::string_view function) {
    return {.kind = kind,
            .name = name,
            .family = family_t::reduction,
            .inputs = {"src", "axes?"},
            .outputs = {"dst"},
            .attributes = {optional(attr_t::axes, s64_list), flag(attr_t::keep_dims, false)},
            .types = on_floats,
            .shape = &shapes::reduction,
            .function = {function}};
}

constexpr op_definition_t without_kernel(kind_t kind, std::string_view name,
                                         attributes_t with_defaults = {}) {
    return {.kind = kind, .name = name, .attributes = with_defaults};
}

} // namespace graft::op_table
