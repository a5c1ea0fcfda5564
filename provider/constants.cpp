#include "provider/constants.hpp"

namespace graft::provider {

constant_t &constants_t::add(host_tensor_t tensor) {
    const bool is_small = tensor.size() <= constant_t::most_kept_elements;
    return all_.emplace_back(all_.size(), std::move(tensor), is_small);
}

std::span<constant_t *const>
constants_t::derive(const std::string &name, function_ref_t<std::vector<host_tensor_t>()> make) {
    std::vector<constant_t *> &constants = derived_[name];
    if (constants.empty())
        for (host_tensor_t &tensor : make())
            constants.push_back(&add(std::move(tensor)));
    return constants;
}

void constants_t::hand_over(const core::compiled_partition_t &compiled, const threads_t &threads) {
    for (constant_t &constant : all_)
        if (constant.is_superseded && !constant.is_kept) constant.tensor.data.reset();

    for (const std::vector<size_t> &ids : compiled.handover_groups()) {
        const auto is_weight = [&](size_t id) {
            return id < all_.size() && all_[id].may_be_packed && !compiled.is_handed_over(id);
        };
        if (!std::ranges::all_of(ids, is_weight)) continue;
        // The constant cache serves those that stay anyway.
        if (std::ranges::all_of(ids, [&](size_t id) { return all_[id].is_kept; })) continue;

        std::vector<core::handover_t> weights;
        weights.reserve(ids.size());
        for (const size_t id : ids)
            weights.push_back({id, all_[id].tensor.data.get()});
        compiled.hand_over(threads, weights);
        for (const size_t id : ids)
            if (!all_[id].is_kept) all_[id].tensor.data.reset();
    }
}

} // namespace graft::provider
