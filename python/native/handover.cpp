// Constants that the package is rid of, and that all regions of a model share.
#include <atomic>

#include "python/native/calls.hpp"
#include "python/native/handles.hpp"
#include "runtime/openmp_threads.hpp"

namespace graft::python {

struct handover_t {
    handed_constants_t::batch_t batch;
    std::vector<size_t> ids; ///< Of its members, in the program that they were handed to.
    uint64_t bytes = 0;
};

namespace {

std::atomic<uint64_t> all_handed_bytes = 0;

size_t id_at(const executable_t &executable, int64_t position) {
    const auto found = std::ranges::find(executable.positions, static_cast<size_t>(position));
    require(found != executable.positions.end(), "the region has no port ", position);
    return executable.compiled.ports()[found - executable.positions.begin()].tensor.id;
}

} // namespace

uint64_t handed_bytes() {
    return all_handed_bytes;
}

const char *graft_py_handover_groups(const executable_t *executable, int64_t *group_by_port) {
    return cause_of_failure([&] {
        const auto groups = executable->compiled.handover_groups();
        for (int64_t group = 0; group < std::ssize(groups); ++group)
            for (const size_t id : groups[group])
                group_by_port[executable->compiled.find_port(id)->position] = group;
    });
}

const char *graft_py_hand_over(const executable_t *executable, const int64_t *ports,
                               std::byte *const *addresses, int64_t count, handover_t **handover) {
    return cause_of_failure([&] {
        auto made = std::make_unique<handover_t>();
        std::vector<core::handover_t> constants;
        for (int64_t member = 0; member < count; ++member) {
            made->ids.push_back(id_at(*executable, ports[member]));
            constants.push_back({made->ids.back(), addresses[member]});
        }
        made->batch = executable->compiled.take_over(openmp_threads_t(), constants);
        for (const auto &[key, packed] : made->batch.pinned)
            made->bytes += packed->size();
        all_handed_bytes += made->bytes;
        *handover = made.release();
    });
}

void graft_py_free_handover(handover_t *handover) {
    all_handed_bytes -= handover->bytes;
    delete handover;
}

const char *graft_py_make_owner(const program_t *program, const int64_t *ports,
                                const handover_t *const *handovers, const int64_t *members,
                                int64_t count, owner_t **owner) {
    return cause_of_failure([&] {
        handed_constants_t::batch_t all;
        for (int64_t i = 0; i < count; ++i)
            all.share(handovers[i]->batch, handovers[i]->ids.at(members[i]),
                      program->port_ids.at(ports[i]));
        const auto made = std::make_shared<core::owner_t>();
        made->handed.add(std::move(all));
        *owner = new owner_t{made};
    });
}

void graft_py_free_owner(owner_t *owner) {
    delete owner;
}

} // namespace graft::python
