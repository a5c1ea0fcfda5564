// What this machine can do at best, on all cores.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace graft::bench {

/// The peak of one arithmetic, in operations per second, or main memory's in bytes per second.
enum class limit_t : uint8_t { f32, bf16, int8, int4, bandwidth };

inline constexpr limit_t all_limits[] = {limit_t::f32, limit_t::bf16, limit_t::int8, limit_t::int4,
                                         limit_t::bandwidth};

/// As a table of targets spells it.
const char *limit_name(limit_t limit);
std::optional<limit_t> limit_named(const std::string &name);
/// Such as "215 GFLOP/s".
std::string rate_text(limit_t limit, double rate);

/// The best readings so far. A busy neighbour can only lower a reading.
class limits_t {
public:
    /// Takes another reading, in about a tenth of a second at most. The first one of the bandwidth
    /// also fills 1 GiB of memory, which the process then keeps.
    void measure(limit_t limit);
    void merge(const limits_t &other);

    const std::map<limit_t, double> &rates() const { return rates_; }

private:
    std::map<limit_t, double> rates_;
};

const char *simd_target();

} // namespace graft::bench
