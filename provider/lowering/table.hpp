// The table from ONNX's ops to the core's.
#pragma once

#include "graph/match.hpp"
#include "graph/op_classes.hpp"
#include "provider/builder.hpp"

namespace graft::provider {

/// One node while it is lowered.
class call_t : public node_view_t {
public:
    call_t(const node_view_t &node, builder_t &builder, std::vector<term_t> &terms)
        : node_view_t(node), b(builder), terms_(terms) {}

    /// Null if that input is left out.
    term_t operator[](size_t index) const {
        return has_input(index) ? terms_[node().inputs[index]] : nullptr;
    }
    /// All the inputs that are given.
    terms_t operands() const;
    /// The elements of an input that the row lists as deciding.
    integers_t integers(size_t index) const;
    /// An input that the row lists as deciding, or else the attribute that older opsets have for
    /// it.
    integers_t integers(size_t index, std::string_view attribute) const {
        return has_input(index) ? integers(index) : list(attribute);
    }
    /// A possibly negative axis as an index.
    int64_t resolve(int64_t axis, int64_t rank) const;

    /// The node reads constants that it has made from that input, and not the input itself.
    void supersede(size_t index) const;
    /// For the outputs after the first.
    void set_output(size_t index, term_t term) const {
        if (has_output(index)) terms_[node().outputs[index]] = term;
    }

    builder_t &b;

private:
    std::vector<term_t> &terms_;
};

enum class work_t : uint8_t {
    view,    ///< It mostly costs nothing.
    measure, ///< It reads the shape of its input, and not the elements.
    pass,    ///< It goes over its data once or twice.
    product,
};

inline constexpr types_t float_types = {dnnl_f32, dnnl_f16, dnnl_bf16};
inline constexpr types_t number_types = {float_types, dnnl_s32, dnnl_s64};
inline constexpr types_t plain_types = {number_types, dnnl_boolean};
inline constexpr types_t byte_types = {dnnl_s8, dnnl_u8};
inline constexpr types_t movable_types = {plain_types, byte_types};
inline constexpr types_t code_types = {byte_types, dnnl_s4, dnnl_u4};

struct lowering_t {
    bool needs_value_of(const node_view_t &node, size_t input) const;

    std::string_view op;
    /// Returns the first output. It must succeed for all valid inputs of a node that is taken.
    term_t (*lower)(const call_t &);
    types_t types = float_types; ///< Of the first input.
    /// Those that it knows. A node with any other is left.
    std::vector<std::string_view> attributes;
    /// The inputs whose elements it needs, since they decide the shapes or the ops.
    std::vector<size_t> deciding;
    /// The core has no kernel for it on integers, so there it is only taken on sizes.
    bool folds_integers = false;
    work_t work = work_t::pass;
    refusal_t (*why_not)(const node_view_t &) = nullptr;
};

using lowerings_t = std::vector<lowering_t>;

lowerings_t elementwise_lowerings();
lowerings_t gather_lowerings();
lowerings_t image_lowerings();
lowerings_t movement_lowerings();
lowerings_t product_lowerings();
lowerings_t quantized_lowerings();
lowerings_t row_lowerings();
lowerings_t transformer_lowerings();

/// Null if there is none.
const lowering_t *find_lowering(std::string_view op);

/// Empty if Graft can take the node. `reads_sizes` if its inputs follow from shapes and constants.
std::string why_left(const node_view_t &node, bool reads_sizes);

/// Fills in the terms of the node's outputs, which are listed by value.
void lower_node(const node_view_t &node, builder_t &builder, std::vector<term_t> &terms);

/// For a node whose further outputs Graft does not compute.
refusal_t why_not_one_output(const node_view_t &node);

} // namespace graft::provider
