#include "kernels/matmul/sibling_kernel.hpp"

namespace graft {

refusal_t sibling_kernel_t::compile_impl(const context_t &context) {
    for (const matmul_problem_t &problem : std::exchange(problems_, {})) {
        auto member = std::make_unique<matmul_kernel_t>(problem);
        if (const refusal_t refusal = member->compile(context)) return refusal;
        if (member->packed_inputs().empty()) return "a product is too narrow to pack its weights";
        will_host(*member);
        will_access(member->reads(), member->writes());
        will_pack_for(*member);
        members_.push_back(std::move(member));
    }
    const int cores = context.machine.cores;
    direct_split_ = will_run(name(), joint_loop(false, cores), step_t::when_t::unless_packed);
    cached_split_ = will_run(name(), joint_loop(true, cores), step_t::when_t::if_packed);
    return nullptr;
}

loop_t sibling_kernel_t::joint_loop(bool is_packed, int cores) const {
    loop_t joint{.split = {.tasks = 0}};
    for (const auto &member : members_) {
        const loop_t &own = (is_packed ? member->cached_ : member->direct_).tiling.loop();
        joint.split.tasks += own.split.tasks;
        joint.cycles += own.cycles;
        joint.task_cycles = std::max(joint.task_cycles, own.task_cycles);
    }
    joint.split.workers = workers_for(joint.cycles, cores);
    return joint;
}

inplace_pairs_t sibling_kernel_t::prepare_inplace_pairs_impl() const {
    inplace_pairs_t pairs;
    for (const auto &member : members_)
        std::ranges::copy(member->get_inplace_pairs(), std::back_inserter(pairs));
    return unshared(std::move(pairs));
}

void sibling_kernel_t::execute_impl(const call_t &call) const {
    // A queued fetch has not run yet, so both loops are issued and the frame picks one.
    const bool fetches = fetch_packed(call);
    for (const bool is_packed : {true, false}) {
        if (is_packed && !fetches) continue;
        call.parallel_for_if(
            [=](const frame_t &frame) { return is_packed == (fetches && frame.has_packed()); },
            is_packed ? cached_split_ : direct_split_,
            [this, is_packed](const frame_t &frame, int64_t task, int worker) {
                run_task(is_packed, frame, task, worker);
            });
    }
}

void sibling_kernel_t::run_task(bool is_packed, const frame_t &frame, int64_t task,
                                int worker) const {
    const matmul_kernel_t::turn_t turn(is_packed ? cached_split_ : direct_split_, task, worker);
    for (const auto &member : members_) {
        const auto &variant = is_packed ? member->cached_ : member->direct_;
        const int64_t own_tasks = variant.tiling.loop().split.tasks;
        if (task < own_tasks) return member->multiply(variant, frame, task, turn);
        task -= own_tasks;
    }
}

} // namespace graft
