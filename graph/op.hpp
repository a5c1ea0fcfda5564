// An op as the program described it.
#pragma once

#include <iosfwd>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include <oneapi/dnnl/dnnl_graph.hpp>

#include "graph/tensor.hpp"

namespace graft {

using kind_t = dnnl::graph::op::kind;
using attr_t = dnnl::graph::op::attr;
using attribute_t =
    std::variant<float, int64_t, bool, std::string, std::vector<float>, std::vector<int64_t>>;

/// A set of op kinds.
class kinds_t {
public:
    static constexpr size_t capacity = 128;

    constexpr kinds_t() = default;
    constexpr kinds_t(kind_t kind) { words_[index(kind) / 64] = uint64_t{1} << index(kind) % 64; }
    constexpr kinds_t(std::initializer_list<kinds_t> sets) {
        for (const kinds_t &set : sets) {
            words_[0] |= set.words_[0];
            words_[1] |= set.words_[1];
        }
    }

    constexpr bool has(kind_t kind) const {
        return index(kind) < capacity && (words_[index(kind) / 64] >> index(kind) % 64 & 1) != 0;
    }

    static constexpr size_t index(kind_t kind) { return static_cast<size_t>(kind); }

private:
    uint64_t words_[2] = {};
};

struct op_t {
    size_t id = 0;
    kind_t kind = kind_t::Wildcard;
    std::string name;
    std::vector<logical_tensor_t> inputs;
    std::vector<logical_tensor_t> outputs;
    std::map<attr_t, attribute_t> attributes;
    std::vector<attr_t> left_out; ///< The attributes that `add_defaults` filled in.

    bool has(attr_t attribute) const { return attributes.contains(attribute); }

    /// The attribute must be present: required by the op's kind, or filled in by `add_defaults`.
    template <class T>
    const T &get(attr_t attribute) const {
        return std::get<T>(attributes.at(attribute));
    }

    /// Gives each optional attribute that is not set the value that the API documents.
    void add_defaults();
};

/// Writes `MatMul "name" (op 7)`.
std::ostream &operator<<(std::ostream &out, const op_t &op);

} // namespace graft
