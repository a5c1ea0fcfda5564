// An ONNX graph, or a group of its nodes, in terms that outlive ONNX Runtime's own.
#pragma once

#include <map>
#include <optional>
#include <variant>

#include "provider/external_data.hpp"

namespace graft::provider {

/// In place of a value: an optional operand that is left out. In place of a node: the outside.
inline constexpr int absent = -1;

struct model_value_t {
    std::string name;
    data_type_t type = dnnl_data_type_undef; ///< Undefined for all that Graft has no type for.
    /// As far as ONNX Runtime has inferred them, with -1 for an open one. None if the rank is open.
    std::optional<integers_t> dims;
    std::optional<host_tensor_t> constant;
    std::optional<file_place_t> external; ///< Where that constant was read from.
    int producer = absent;
    std::vector<int> consumers; ///< One entry per use.
    bool is_output = false;

    /// -1 if it is open.
    int64_t rank() const { return dims ? std::ssize(*dims) : -1; }
};

struct model_node_t {
    /// The first stands for an attribute of any other type, such as a graph.
    using attribute_t = std::variant<std::monostate, int64_t, float, std::string, integers_t,
                                     std::vector<float>, host_tensor_t>;

    std::string name;
    std::string op; ///< After its domain and a dot, unless that is ONNX's own.
    int version = 0;
    std::string provider; ///< Empty unless one has taken it already.
    std::vector<int> inputs;
    std::vector<int> outputs;
    std::vector<int> captures; ///< What its subgraphs read.
    std::map<std::string, attribute_t, std::less<>> attributes;
};

struct model_t {
    std::vector<model_node_t> nodes; ///< In dependency order.
    std::vector<model_value_t> values;
    std::string enclosing_op; ///< Empty unless it is a subgraph.
};

/// A node with its operands and attributes.
class node_view_t {
public:
    node_view_t(const model_t &model, const model_node_t &node) : model_(model), node_(node) {}

    const model_t &model() const { return model_; }
    const model_node_t &node() const { return node_; }
    int version() const { return node_.version; }

    bool has_input(size_t index) const { return is_given(node_.inputs, index); }
    bool has_output(size_t index) const { return is_given(node_.outputs, index); }
    const model_value_t &input(size_t index) const { return model_.values[node_.inputs[index]]; }
    const model_value_t &output(size_t index) const { return model_.values[node_.outputs[index]]; }
    /// Null unless the input is given, and constant.
    const host_tensor_t *constant(size_t index) const {
        return has_input(index) && input(index).constant ? &*input(index).constant : nullptr;
    }

    /// Whether anything reads that output.
    bool needs_output(size_t index) const {
        return has_output(index) && (output(index).is_output || !output(index).consumers.empty());
    }
    bool needs_outputs_from(size_t first) const {
        for (size_t index = first; index < node_.outputs.size(); ++index)
            if (needs_output(index)) return true;
        return false;
    }

    bool has(std::string_view attribute) const { return node_.attributes.contains(attribute); }
    template <class T>
    T get(std::string_view attribute, const T &otherwise = {}) const {
        const auto found = node_.attributes.find(attribute);
        return found == node_.attributes.end() ? otherwise : std::get<T>(found->second);
    }
    int64_t integer(std::string_view name, int64_t otherwise) const { return get(name, otherwise); }
    float number(std::string_view name, float otherwise) const { return get(name, otherwise); }
    bool flag(std::string_view name, bool otherwise = false) const {
        return integer(name, otherwise ? 1 : 0) != 0;
    }
    std::string word(std::string_view name, const char *otherwise) const {
        return get<std::string>(name, otherwise);
    }
    integers_t list(std::string_view name) const { return get<integers_t>(name); }

private:
    static bool is_given(const std::vector<int> &operands, size_t index) {
        return index < operands.size() && operands[index] != absent;
    }

    const model_t &model_;
    const model_node_t &node_;
};

} // namespace graft::provider
