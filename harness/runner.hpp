// Runs a whole graph through the partition API, as a framework would.
#pragma once

#include <optional>

#include "graft/runner.hpp"
#include "graph/graph_file.hpp"
#include "harness/loading.hpp"
#include "harness/tensors.hpp"
#include "harness/to_api.hpp"

namespace graft::harness {

/// The public runner, which plans its own buffers.
runner runner_of(const graph_file_t &file);

struct run_options_t {
    api::partition::policy policy = api::partition::policy::fusion;
    bool guarded = false;
    bool in_place = false;       ///< Uses each pair whose input is not needed again.
    bool own_scratchpad = false; ///< One byte off its alignment.
    uint64_t seed = 1;
    std::optional<dnnl::stream> stream; ///< Its engine must outlive the runner.
};

/// Tensors between partitions ask for layout `any`. The graph's own are as it declares them, and
/// dense where it leaves the strides open.
class runner_t : public tensors_t {
public:
    /// Partitions the graph, and fills its inputs.
    explicit runner_t(const graph_file_t &file, run_options_t options = {});

    const std::vector<api::partition> &partitions() const { return partitions_; }
    /// Whether there is a backend for every op but End.
    bool is_supported() const;
    /// Their kinds, as in "MatMul+ReLU | End", with "!" before an unsupported partition.
    std::string describe_partitions() const;
    std::string kinds_of(const std::vector<size_t> &ops) const;

    void compile();
    /// Gives an input another shape, dense and with new values. The same partitions compile again.
    void reshape(size_t id, const shape_t &shape);
    const api::compiled_partition &compiled(size_t step) const { return steps_.at(step).compiled; }
    /// The pairs of ids that share memory.
    const std::vector<std::pair<size_t, size_t>> &aliased() const { return aliased_; }

    /// Executes every partition and waits for the stream. Compiles first, if need be.
    void run();
    void submit();

    /// The size of the inputs and the results together.
    int64_t outer_bytes() const;

    // A step is a compiled partition.
    size_t steps() const { return steps_.size(); }
    const std::vector<size_t> &ops_of(size_t step) const { return steps_.at(step).ops; }
    int64_t step_bytes(size_t step) const;
    void run_step(size_t step);

private:
    struct step_t {
        std::vector<size_t> ops;
        api::compiled_partition compiled;
        std::vector<size_t> input_ids, output_ids;
        std::vector<api::tensor> inputs, outputs;
        std::optional<storage_t> scratch;
        api::tensor scratchpad;
    };

    void compile_step(const api::partition &partition, std::map<size_t, int> &reads_left);
    void submit(step_t &step);
    int64_t bytes_in(const std::vector<size_t> &ids) const;
    api::tensor tensor_for(size_t id) const;
    bool is_end(const api::partition &partition) const;

    run_options_t options_;
    dnnl::engine engine_;
    dnnl::stream stream_;
    std::map<size_t, kind_t> kinds_;
    std::vector<api::partition> partitions_;
    std::vector<std::pair<size_t, size_t>> aliased_;
    std::vector<step_t> steps_;
};

} // namespace graft::harness
