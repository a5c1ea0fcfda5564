#include "constant_cache/handed_constants.hpp"

#include <mutex>

#include <sys/mman.h>

#include "base/failure.hpp"

namespace graft {

handed_constant_t handed_constant_t::copy_of(std::span<const std::byte> memory,
                                             const std::shared_ptr<const allocator_t> &allocator) {
    const auto copy = std::make_shared<const buffer_t>(allocator, std::ssize(memory));
    std::ranges::copy(memory, copy->data());
    return {.address = copy->data(), .is_readable = true, .holder = copy};
}

handed_constant_t handed_constant_t::placeholder(size_t bytes) {
    void *range =
        mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (range == MAP_FAILED) fail(dnnl_out_of_memory, "the system refused ", bytes, " addresses");
    const auto unmap = [bytes](void *first) { munmap(first, bytes); };
    return {.address = static_cast<std::byte *>(range),
            .holder = std::shared_ptr<void>(range, unmap)};
}

void handed_constants_t::batch_t::pin(const constant_key_t &key,
                                      function_ref_t<std::shared_ptr<const buffer_t>()> pack) {
    if (pinned.contains(key)) return;
    const recipe_t &recipe = recipes.emplace_back(*key.recipe);
    pinned.emplace(constant_key_t(recipe, key.addresses), pack());
}

void handed_constants_t::batch_t::share(const batch_t &other, size_t other_id, size_t id) {
    constants.emplace(id, other.constants.at(other_id));
    for (const auto &entry : other.pinned)
        pin(entry.first, [&] { return entry.second; });
}

const handed_constant_t *handed_constants_t::reader_t::find(size_t id) const {
    const auto found = owner_.all_.constants.find(id);
    return found == owner_.all_.constants.end() ? nullptr : &found->second;
}

std::shared_ptr<const buffer_t>
handed_constants_t::reader_t::find_pinned(const constant_key_t &key) const {
    const auto found = owner_.all_.pinned.find(key);
    return found == owner_.all_.pinned.end() ? nullptr : found->second;
}

void handed_constants_t::add(batch_t batch) {
    if (batch.constants.empty()) return;
    const std::scoped_lock lock(mutex_);
    for (const auto &[id, constant] : batch.constants)
        require(!all_.constants.contains(id), "input ", id, " has been handed over already");

    // With room made first, moving the nodes over cannot fail half way.
    all_.constants.reserve(all_.constants.size() + batch.constants.size());
    all_.pinned.reserve(all_.pinned.size() + batch.pinned.size());
    all_.constants.merge(batch.constants);
    all_.pinned.merge(batch.pinned);
    all_.recipes.splice(all_.recipes.end(), batch.recipes);
    handovers_.fetch_add(1, std::memory_order_relaxed);
}

} // namespace graft
