// Patterns, and the one ordered list of them.
#pragma once

#include <array>

#include "kernels/kernel_base.hpp"
#include "patterns/formula.hpp"

namespace graft {

/// How a match takes in further ops once its formula is found.
struct growth_t {
    enum class way_t : uint8_t { none, epilogue, region, siblings };

    way_t way = way_t::none;
    kinds_t kinds;
};

/// As many following ops of these kinds as still leave a single result.
constexpr growth_t then_any(kinds_t kinds) {
    return {growth_t::way_t::epilogue, kinds};
}

/// All ops of these kinds that it is connected to, with as many results as that takes.
constexpr growth_t and_connected(kinds_t kinds) {
    return {growth_t::way_t::region, kinds};
}

/// A kernel has room for so many packed weights.
inline constexpr size_t max_siblings = frame_t::max_packed;

/// Further matches of the formula on the same source, each with such an epilogue. This only groups
/// ops that share a segment already.
constexpr growth_t with_siblings_then_any(kinds_t kinds) {
    return {growth_t::way_t::siblings, kinds};
}

struct pattern_t {
    const char *name;
    formula_t formula; ///< An op, or alternatives that are ops.
    growth_t growth;
    lowering_t
        lower; ///< Null if the ops only share a partition, in which other patterns take them.
};

/// An earlier pattern gets the first pick of the whole graph.
class pattern_list_t {
public:
    explicit pattern_list_t(std::vector<pattern_t> patterns);

    const std::vector<pattern_t> &all() const { return patterns_; }
    /// The positions of the patterns whose last op may be of this kind.
    const indices_t &rooted_at(kind_t kind) const { return by_root_.at(kinds_t::index(kind)); }

private:
    std::vector<pattern_t> patterns_;
    std::array<indices_t, kinds_t::capacity + 1>
        by_root_; ///< The last is for numbers that are no kind.
};

/// Graft's own.
const pattern_list_t &patterns();

} // namespace graft
