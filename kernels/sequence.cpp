#include "kernels/sequence.hpp"

#include <algorithm>

namespace graft {

refusal_t sequence_kernel_t::compile_impl(const context_t &context) {
    std::vector<lifetime_t> lifetimes(context.tensors.size());
    for (int index = 0; index < std::ssize(kernels_); ++index) {
        const auto touch = [&](const access_t &access) {
            lifetime_t &lifetime = lifetimes[access.buffer];
            lifetime.buffer = access.buffer;
            if (lifetime.first < 0) lifetime.first = index;
            lifetime.last = index;
            lifetime.bytes = std::max(lifetime.bytes, round_up(access.bytes, cache_line));
        };
        std::ranges::for_each(kernels_[index]->reads(), touch);
        std::ranges::for_each(kernels_[index]->writes(), touch);
        will_host(*kernels_[index]);
    }

    literals_ = context.literals;
    for (const literal_t &literal : literals_)
        lifetimes[literal.buffer] = {};
    for (lifetime_t &lifetime : lifetimes)
        if (lifetime.buffer >= 0 && !context.is_port(lifetime.buffer))
            temporaries_.push_back(std::exchange(lifetime, {}));
    ports_ = std::move(lifetimes);

    std::vector<detail::lifetime *> buffers(temporaries_.size());
    std::ranges::transform(temporaries_, buffers.begin(), [](lifetime_t &each) { return &each; });
    arena_ = reserve_shared(detail::lay_out(std::move(buffers)));
    return nullptr;
}

inplace_pairs_t sequence_kernel_t::prepare_inplace_pairs_impl() const {
    inplace_pairs_t pairs;
    for (int index = 0; index < std::ssize(kernels_); ++index) {
        for (const inplace_pair_t &pair : kernels_[index]->get_inplace_pairs()) {
            // Nothing later may read the input, and nothing earlier may have begun the output.
            if (ports_[pair.input].last == index && ports_[pair.output].first == index)
                pairs.push_back(pair);
        }
    }
    return pairs;
}

void sequence_kernel_t::execute_impl(const call_t &call) const {
    frame_t &frame = call.frame();
    for (const lifetime_t &temporary : temporaries_)
        frame.buffers[temporary.buffer] = arena_.in(frame.scratch) + temporary.offset;
    for (const auto &[buffer, data] : literals_)
        frame.buffers[buffer] = static_cast<std::byte *>(const_cast<void *>(data.get()));
    for (const auto &kernel : kernels_) {
        if (frame.observer != nullptr) frame.observer->begin(kernel->name());
        kernel->execute(call);
        if (frame.observer != nullptr) frame.observer->end();
    }
}

} // namespace graft
