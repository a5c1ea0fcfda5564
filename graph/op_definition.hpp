// What a row of the op table says, and the questions that it answers.
#pragma once

#include <optional>
#include <string_view>

#include "base/containers.hpp"
#include "graph/op.hpp"

namespace graft {

/// A list that can be part of a constant.
template <class T, size_t Capacity>
class short_list_t {
public:
    constexpr short_list_t() = default;
    constexpr short_list_t(std::initializer_list<T> items) : size_(items.size()) {
        std::ranges::copy(items, items_.begin());
    }

    constexpr const T *begin() const { return items_.data(); }
    constexpr const T *end() const { return items_.data() + size_; }
    constexpr size_t size() const { return size_; }

private:
    std::array<T, Capacity> items_{};
    size_t size_ = 0;
};

/// A set of data types.
class types_t {
public:
    constexpr types_t() = default;
    constexpr types_t(data_type_t type) : bits_(bit_of(type)) {}
    constexpr types_t(std::initializer_list<types_t> sets) {
        for (const types_t set : sets)
            bits_ |= set.bits_;
    }

    constexpr bool has(data_type_t type) const { return (bits_ & bit_of(type)) != 0; }
    constexpr bool operator==(const types_t &) const = default;

private:
    static constexpr uint32_t bit_of(data_type_t type) {
        return static_cast<unsigned>(type) < 32 ? uint32_t{1} << type : 0;
    }

    uint32_t bits_ = 0;
};

/// One combination of types that Graft has a kernel for.
struct overload_t {
    types_t first_input;
    types_t other_inputs;
    types_t outputs;
    bool keeps_type = false; ///< The outputs have the very type of the first input.
};

/// In the order of the alternatives of `attribute_t`.
enum class attribute_type_t : uint8_t { f32, s64, boolean, string, f32_list, s64_list };

struct attribute_definition_t {
    attr_t name = attr_t::undef;
    attribute_type_t type = attribute_type_t::f32;
    bool is_required = false;
    std::optional<double> default_number; ///< Of an f32, an s64 or a boolean.
    /// The values of a string that Graft understands. The first is the default.
    short_list_t<std::string_view, 6> words;

    std::optional<attribute_t> default_value() const;
};

/// Ops of one family are treated alike by patterns and kernels. graph/op_classes.hpp explains them.
enum class family_t : uint8_t {
    none, ///< Graft has no kernel for it.
    unary,
    binary,
    comparison,
    per_channel,
    other_elementwise,
    quantizer,
    dequantizer,
    reduction,
    softmax,
    norm,
    product,
    pool,
    view,
    partial_view,
    assembly,
    indexing,
    image,
};

/// What a shape rule is asked: the shape of output number `output`.
struct shape_query_t {
    const op_t &op;
    small_vector_t<const tensor_t *> inputs;
    size_t output = 0;
    int64_t declared_rank = -1; ///< Of that output, if the program gave one.

    const tensor_t &source() const { return *inputs[0]; }
};

/// The operation of a row program that computes the op, and the attributes that it takes as its
/// parameters.
struct vector_function_t {
    std::string_view name;
    attr_t a = attr_t::undef;
    attr_t b = attr_t::undef;
};

struct op_definition_t {
    /// A name that ends in "?" is optional, and one that ends in "..." may repeat.
    using operands_t = short_list_t<std::string_view, 5>;
    using attributes_t = short_list_t<attribute_definition_t, 10>;
    using overloads_t = short_list_t<overload_t, 4>;

    kind_t kind;
    std::string_view name;
    family_t family = family_t::none;
    operands_t inputs;
    operands_t outputs;
    attributes_t attributes;
    overloads_t types;
    dims_t (*shape)(const shape_query_t &) = nullptr;
    vector_function_t function;
    bool is_commutative = false;

    bool has_kernel() const { return family != family_t::none; }
    const attribute_definition_t *find_attribute(attr_t attribute) const;
    /// False if the op has an attribute, or a value for one, that is not in its row. A newer oneDNN
    /// may add one that changes what the op computes.
    bool knows_attributes(const op_t &op) const;
    bool takes_types(std::span<const data_type_t> of_inputs,
                     std::span<const data_type_t> of_outputs) const;
};

/// Null for a number that is no kind.
const op_definition_t *find_definition(kind_t kind);
std::span<const op_definition_t> op_definitions();

/// Whether Graft has a kernel for the op with the types that it declares.
bool takes_declared_types(const op_t &op);

/// Fails with `invalid_graph_op` unless the op has the operands and attributes of its row. Only an
/// extra kind is held to its types too, and to having no further attributes: one of oneDNN's may be
/// valid though Graft cannot run it.
void validate(const op_t &op);

} // namespace graft
