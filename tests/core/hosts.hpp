// Hosts for the core that owe nothing to oneDNN, and a model that runs on them.
#pragma once

#include <atomic>
#include <random>
#include <thread>

#include "backend/core/partition.hpp"
#include "harness/reference.hpp"

namespace graft::test {

/// Starts its threads anew for each fork.
class plain_threads_t final : public threads_t {
public:
    plain_threads_t(int count, style_t style) : count_(count), style_(style) {}

    style_t style() const override { return style_; }
    int concurrency() const override { return count_; }

    void fork(int workers, function_ref_t<work_t> work) const override {
        ++forks;
        std::vector<std::jthread> threads;
        for (int worker = 1; worker < workers; ++worker)
            if (worker != absent_worker) threads.emplace_back([=] { work(worker); });
        work(0);
    }

    mutable int forks = 0;
    int absent_worker = -1;

private:
    int count_;
    style_t style_;
};

/// Runs every task on the calling thread, and notes each loop.
class counting_threads_t final : public threads_t {
public:
    void parallel_for(const split_t &split, function_ref_t<body_t> body) const override {
        loops.push_back(split);
        for (int64_t task = 0; task < split.tasks; ++task)
            body(task, static_cast<int>(task % split.workers));
    }

    mutable std::vector<split_t> loops;
};

/// A graph as one partition of the core, with seeded values for its f32 inputs and zeros for
/// others.
class core_model_t {
public:
    core_model_t(const graph_file_t &file, int cores) {
        const std::vector<core::share_t> shares = core::partition_graph(file.ops, file.settings);
        require(shares.size() == 1 && shares[0].partition, "the graph is not one partition");
        const std::vector inputs = shares[0].partition->inputs();
        const std::vector outputs = shares[0].partition->outputs();
        auto input_list = pointers_to(inputs);
        auto output_list = pointers_to(outputs);
        compiled_.emplace(shares[0].partition->compile({input_list, output_list},
                                                       {cores, std::make_shared<scratch_pool_t>()},
                                                       std::make_shared<core::owner_t>()));
        std::minstd_rand random(1);
        for (const auto &port : compiled_->ports()) {
            const dims_t dims = dims_of(port.tensor);
            std::vector<float> &values = data_[port.tensor.id];
            values.resize(ceil_div(bytes_of(port.tensor.data_type, product(dims)), sizeof(float)));
            addresses_.push_back(reinterpret_cast<std::byte *>(values.data()));
            if (!port.is_input || port.tensor.data_type != dnnl_f32) continue;
            std::uniform_real_distribution<float> distribution(-0.1F, 0.1F);
            std::ranges::generate(values, [&] { return distribution(random); });
        }
    }

    const core::compiled_partition_t &compiled() const { return *compiled_; }
    void run(const threads_t &threads) const {
        std::vector addresses = addresses_;
        compiled_->execute(threads, {addresses});
    }

    /// Of a graph in f32.
    harness::arrays_t arrays(bool of_inputs) const {
        harness::arrays_t all;
        for (const auto &port : compiled_->ports()) {
            const dims_t dims = dims_of(port.tensor);
            const std::vector<float> &values = data_.at(port.tensor.id);
            if (port.is_input == of_inputs)
                all[port.tensor.id] = {{dims.begin(), dims.end()}, {values.begin(), values.end()}};
        }
        return all;
    }

private:
    std::optional<core::compiled_partition_t> compiled_;
    std::map<size_t, std::vector<float>> data_;
    std::vector<std::byte *> addresses_;
};

} // namespace graft::test
