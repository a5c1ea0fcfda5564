// A threadpool that leaves a careless kernel no luck.
#pragma once

#include <deque>
#include <thread>
#include <vector>

#include <oneapi/dnnl/dnnl_threadpool_iface.hpp>

namespace graft::test {

/// If asynchronous, it runs nothing at all until `wait`: whatever Graft reads too early is stale,
/// and whatever it keeps on its stack is gone.
class pool_t final : public dnnl::threadpool_interop::threadpool_iface {
public:
    explicit pool_t(bool is_asynchronous, int threads = 8)
        : is_asynchronous_(is_asynchronous), threads_(threads) {}

    int get_num_threads() const override { return threads_; }
    bool get_in_parallel() const override { return is_worker; }
    uint64_t get_flags() const override { return is_asynchronous_ ? ASYNCHRONOUS : 0; }

    void parallel_for(int count, const std::function<void(int, int)> &body) override {
        widest = std::max(widest, count);
        queue_.emplace_back(count, body);
        if (!is_asynchronous_) wait();
    }

    void wait() override {
        for (; !queue_.empty(); queue_.pop_front()) {
            const auto &[count, body] = queue_.front();
            std::vector<std::jthread> threads(count);
            for (int index = 0; index < count; ++index)
                threads[index] = std::jthread([&, index] {
                    is_worker = true;
                    body(index, count);
                });
        }
    }

    int widest = 0;

private:
    static inline thread_local bool is_worker = false;
    bool is_asynchronous_;
    int threads_;
    std::deque<std::pair<int, std::function<void(int, int)>>> queue_;
};

} // namespace graft::test
