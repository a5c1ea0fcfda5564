// Nodes that ONNX Runtime has fused into one, and that one call into the core runs.
#pragma once

#include <mutex>

#include "provider/program.hpp"
#include "provider/report.hpp"

namespace graft::provider {

/// What the groups of one session share.
struct session_t {
    explicit session_t(options_t given) : options(std::move(given)), report(options.report_path) {}

    options_t options;
    report_t report;
    std::once_flag first_run;
    std::shared_ptr<scratch_pool_t> scratch = std::make_shared<scratch_pool_t>();
};

/// Sizes in ONNX are tensors, and arithmetic on them is part of the graph. A group is therefore
/// lowered anew for each set of input shapes, which turns all of that into numbers. Any number of
/// threads may use it at once.
class group_t {
public:
    /// It copies the constants. The names are those of the fused node's operands.
    group_t(model_t model, const std::vector<std::string> &inputs,
            const std::vector<std::string> &outputs, session_t &session);

    /// From the cache, or made now. Fails if the inputs do not fit the nodes.
    std::shared_ptr<const program_t> program_for(std::span<const host_tensor_t> inputs,
                                                 const threads_t &threads);

private:
    /// Every length of a sentence. The program of a BERT holds some 200 kB.
    static constexpr size_t most_programs = 128;

    void mark_deciding_values();
    void adopt_constants();
    signature_t key_for(std::span<const host_tensor_t> inputs) const;
    std::shared_ptr<const program_t> make_program(std::span<const host_tensor_t> inputs,
                                                  const threads_t &threads);

    session_t &session_;
    model_t model_;
    std::vector<int> inputs_;
    std::vector<int> outputs_;
    std::vector<bool> is_deciding_; ///< By value: a lowering needs its elements.

    std::mutex lowering_mutex_; ///< Guards the next three.
    constants_t constants_;
    std::vector<constant_t *> stored_; ///< By value.
    bool has_handed_over_ = false;

    program_context_t context_;
    cache_by_signature_t<program_t> programs_{most_programs};
};

} // namespace graft::provider
