#include "kernels/weight_history.hpp"

#include <array>

#include <boost/container_hash/hash.hpp>

namespace graft {
namespace {

/// A direct-mapped table. Several times as many slots as a large model has weights keep collisions
/// rare, and one costs only a prefetch.
struct history_t {
    struct slot_t {
        const std::byte *tensor = nullptr;
        std::span<const std::byte> successor;
    };

    std::array<slot_t, 2048> slots{};
    slot_t *latest = nullptr;
};

} // namespace

std::span<const std::byte> note_and_predict(std::span<const std::byte> packed) {
    thread_local history_t history;
    if (history.latest != nullptr) history.latest->successor = packed;

    // Combining mixes the bits, of which an aligned address has few that differ.
    size_t hash = 0;
    boost::hash_combine(hash, packed.data());
    history.latest = &history.slots[hash % history.slots.size()];
    if (history.latest->tensor != packed.data()) *history.latest = {.tensor = packed.data()};
    return history.latest->successor;
}

} // namespace graft
