#include "bench/share.hpp"

#include <unistd.h>

namespace graft::bench {

demand_t demand_on(limit_t limit, const work_t &work) {
    return {{limit, limit == limit_t::bandwidth ? work.bytes : work.products.total()}};
}

demand_t demand_of(const work_t &work, double graph_bytes) {
    if (work.products.allows_winograd) return {};
    demand_t demand = work.products.operations;
    const auto cache_bytes = static_cast<double>(sysconf(_SC_LEVEL3_CACHE_SIZE));
    if (graph_bytes > cache_bytes) demand[limit_t::bandwidth] = work.bytes;
    return demand;
}

share_t share_of(const demand_t &demand, const limits_t &limits, double seconds) {
    share_t memory{.limit = limit_t::bandwidth};
    share_t arithmetic;
    double largest_part = -1;
    for (const auto &[limit, amount] : demand) {
        const double part = amount / limits.rates().at(limit) / seconds;
        if (limit == limit_t::bandwidth) {
            memory.value = part;
            continue;
        }
        arithmetic.value += part;
        if (part > largest_part) arithmetic.limit = limit;
        largest_part = std::max(largest_part, part);
    }
    return memory.value > arithmetic.value ? memory : arithmetic;
}

} // namespace graft::bench
