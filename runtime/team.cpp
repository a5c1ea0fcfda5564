#include "runtime/team.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <exception>
#include <optional>
#include <thread>

#include <boost/core/yield_primitives.hpp>

#include "base/range.hpp"

namespace graft {
namespace {

using std::chrono::microseconds;

/// A follower's state, on a cache line that only it and the leader touch.
class alignas(cache_line) mailbox_t {
public:
    // NOLINTNEXTLINE(performance-enum-size): only an int can be waited on as a futex.
    enum state_t : int { idle, offered, working, dismissed };

    /// The leader's offer publishes the work, and the follower's `idle` its results, which needs
    /// only a release. But `notify_one` then reads whether anyone sleeps. Were that read to
    /// overtake the store, both sides could miss each other, so the store is sequentially
    /// consistent.
    void post(state_t state) {
        state_.store(state, std::memory_order_seq_cst);
        state_.notify_one();
    }

    /// For the follower. It fails if the leader has taken the offer back. This may be a later offer
    /// than the one that the follower saw, so it has to acquire the work itself.
    bool accept() { return change(offered, working, std::memory_order_acquire); }
    /// For the leader. It fails if the follower has accepted, and the wait that follows then
    /// acquires the results. Otherwise the follower has touched nothing.
    bool take_back() { return change(offered, idle, std::memory_order_relaxed); }

    /// Returns the state once it is another, and acquires what was posted with it. It spins at
    /// first, since most waits are short.
    state_t wait_while(state_t unwanted, microseconds spin_time) const {
        // Past this, the other thread may be waiting for this very core.
        constexpr microseconds time_before_yielding{30};
        // Reading the clock takes about as long as a pause does.
        constexpr int pauses_per_reading = 16;

        const auto start = std::chrono::steady_clock::now();
        for (;;) {
            for (int pause = 0; pause < pauses_per_reading; ++pause) {
                const state_t state = state_.load(std::memory_order_acquire);
                if (state != unwanted) return state;
                boost::core::sp_thread_pause();
            }
            const auto waited = std::chrono::steady_clock::now() - start;
            if (waited >= spin_time)
                state_.wait(unwanted, std::memory_order_acquire);
            else if (waited >= time_before_yielding)
                std::this_thread::yield();
        }
    }

private:
    bool change(state_t from, state_t to, std::memory_order on_success) {
        return state_.compare_exchange_strong(from, to, on_success, std::memory_order_relaxed);
    }

    std::atomic<state_t> state_ = idle;
};

/// The leader offers each loop to the followers, works on it too, and then waits only for those who
/// have joined in. So a follower that is late, or never starts, holds nobody up.
class team_t final : public threads_t {
public:
    /// The team lives on the stack, and this is more cores than one socket has.
    static constexpr int max_workers = 256;

    team_t(int workers, microseconds spin_time) : workers_(workers), spin_time_(spin_time) {}

    int concurrency() const override { return workers_; }

    void fork(int workers, function_ref_t<work_t> work) const override {
        work_ = work;
        for (int follower = 1; follower < workers; ++follower)
            mailboxes_[follower].post(mailbox_t::offered);
        work(0);
        for (int follower = 1; follower < workers; ++follower)
            if (!mailboxes_[follower].take_back())
                mailboxes_[follower].wait_while(mailbox_t::working, spin_time_);
    }

    void follow(int worker) const {
        mailbox_t &mailbox = mailboxes_[worker];
        while (mailbox.wait_while(mailbox_t::idle, spin_time_) != mailbox_t::dismissed) {
            if (!mailbox.accept()) continue;
            (*work_)(worker);
            mailbox.post(mailbox_t::idle);
        }
    }

    void dismiss() const {
        for (int follower = 1; follower < workers_; ++follower)
            mailboxes_[follower].post(mailbox_t::dismissed);
    }

private:
    int workers_;
    microseconds spin_time_;
    mutable std::optional<function_ref_t<work_t>> work_;
    mutable std::array<mailbox_t, max_workers> mailboxes_;
};

} // namespace

void run_as_team(const threads_t &host, int workers,
                 function_ref_t<void(const threads_t &team)> lead) {
    workers = std::min(workers, host.concurrency());
    if (workers <= 1 || workers > team_t::max_workers) return lead(host);

    const team_t team(workers, host.spin_time());
    std::exception_ptr failure;
    host.fork(workers, [&](int worker) {
        if (worker != 0) return team.follow(worker);
        try {
            lead(team);
        } catch (...) {
            failure = std::current_exception();
        }
        team.dismiss();
    });
    if (failure) std::rethrow_exception(failure);
}

} // namespace graft
