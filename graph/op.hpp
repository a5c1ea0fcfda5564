// An op as the program described it.
#pragma once

#include <array>
#include <iosfwd>
#include <map>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "graft/graft.hpp"
#include "graph/tensor.hpp"

namespace graft {

using kind_t = dnnl::graph::op::kind;
using attr_t = dnnl::graph::op::attr;
using integers_t = std::vector<int64_t>;
using attribute_t = std::variant<float, int64_t, bool, std::string, std::vector<float>, integers_t>;

/// The attributes that oneDNN lacks.
namespace extra_attr {
inline constexpr attr_t starts = op_attr(graft_op_attr_starts);
inline constexpr attr_t ends = op_attr(graft_op_attr_ends);
inline constexpr attr_t value = op_attr(graft_op_attr_value);
} // namespace extra_attr

/// A set of op kinds.
class kinds_t {
    static constexpr size_t onednn_kinds = 128;
    static constexpr size_t extra_kinds = 128;
    static constexpr size_t first_extra_kind = graft_op_slice;

public:
    static constexpr size_t capacity = onednn_kinds + extra_kinds;

    constexpr kinds_t() = default;
    constexpr kinds_t(kind_t kind) { words_[index(kind) / 64] = uint64_t{1} << index(kind) % 64; }
    constexpr kinds_t(std::initializer_list<kinds_t> sets) {
        for (const kinds_t &set : sets)
            for (size_t word = 0; word < words_.size(); ++word)
                words_[word] |= set.words_[word];
    }

    constexpr bool has(kind_t kind) const {
        return index(kind) < capacity && (words_[index(kind) / 64] >> index(kind) % 64 & 1) != 0;
    }

    /// Numbers the kinds densely. A number that is no kind gives `capacity`.
    static constexpr size_t index(kind_t kind) {
        const auto number = static_cast<size_t>(kind);
        if (number < onednn_kinds) return number;
        const size_t extra = number - first_extra_kind;
        return extra < extra_kinds ? onednn_kinds + extra : capacity;
    }

    /// Whether it is one that oneDNN lacks.
    static constexpr bool is_extra(kind_t kind) {
        return index(kind) >= onednn_kinds && index(kind) < capacity;
    }

private:
    std::array<uint64_t, capacity / 64> words_{};
};

/// An integer attribute, or an element of a list of them, that each compile fills in. The length of
/// a sequence in the shape of a reshape is one.
struct open_size_t {
    attr_t attribute;
    size_t position; ///< In the list.
    size_t size;     ///< Which of the sizes that compile is given.
};

struct op_t {
    size_t id = 0;
    kind_t kind = kind_t::Wildcard;
    std::string name;
    std::vector<logical_tensor_t> inputs;
    std::vector<logical_tensor_t> outputs;
    std::map<attr_t, attribute_t> attributes;
    std::vector<attr_t> left_out; ///< The attributes that `add_defaults` filled in.
    std::vector<open_size_t> open_sizes;
    /// Of a MatMul with quantized weights: it runs as under fpmath `any`, whatever its graph's
    /// mode. A model's file may ask that for single products.
    bool may_round_source = false;

    bool has(attr_t attribute) const { return attributes.contains(attribute); }

    /// The attribute must be present: required by the op's kind, or filled in by `add_defaults`.
    template <class T>
    const T &get(attr_t attribute) const {
        return std::get<T>(attributes.at(attribute));
    }

    /// Gives each optional attribute that is not set the default of its definition.
    void add_defaults();
    /// The same op with its open sizes filled in.
    op_t with_sizes(std::span<const int64_t> sizes) const;
};

/// Writes `MatMul "name" (op 7)`.
std::ostream &operator<<(std::ostream &out, const op_t &op);

} // namespace graft
