#include "provider/execution_provider.hpp"

#include "provider/guard.hpp"
#include "provider/reading.hpp"
#include "provider/session_threads.hpp"

namespace graft::provider {
namespace {

std::vector<std::string> names_of(const std::vector<Ort::ConstValueInfo> &values) {
    std::vector<std::string> names(values.size());
    std::ranges::transform(values, names.begin(), &Ort::ConstValueInfo::GetName);
    return names;
}

class fused_node_t : public OrtNodeComputeInfo {
public:
    fused_node_t(Ort::ConstGraph graph, Ort::ConstNode node, std::shared_ptr<session_t> session)
        : OrtNodeComputeInfo{.ort_version_supported = ORT_API_VERSION},
          session_(std::move(session)), group_(read_model(graph), names_of(node.GetInputs()),
                                               names_of(node.GetOutputs()), *session_) {
        CreateState = [](OrtNodeComputeInfo *, OrtNodeComputeContext *,
                         void **state) -> OrtStatus * {
            *state = nullptr;
            return nullptr;
        };
        ReleaseState = [](OrtNodeComputeInfo *, void *) {};
        Compute = [](OrtNodeComputeInfo *self, void *, OrtKernelContext *context) {
            return guarded(
                [&] { static_cast<fused_node_t *>(self)->run(Ort::KernelContext(context)); });
        };
    }

private:
    void run(Ort::KernelContext context) {
        std::vector<host_tensor_t> inputs(context.GetInputCount());
        for (size_t index = 0; index < inputs.size(); ++index)
            inputs[index] = read_tensor(context.GetInput(index));

        const session_threads_t threads(context, session_->options);
        const std::shared_ptr<const program_t> program = group_.program_for(inputs, threads);
        small_vector_t<std::byte *> outputs;
        for (const dims_t &dims : program->output_dims()) {
            Ort::UnownedValue output = context.GetOutput(outputs.size(), dims.data(), dims.size());
            outputs.push_back(static_cast<std::byte *>(output.GetTensorMutableRawData()));
        }
        program->run(inputs, span_of(outputs), threads);
    }

    std::shared_ptr<session_t> session_;
    group_t group_;
};

} // namespace

execution_provider_t::execution_provider_t(options_t options)
    : OrtEp{.ort_version_supported = ORT_API_VERSION},
      session_(std::make_shared<session_t>(std::move(options))) {
    GetName = [](const OrtEp *) noexcept { return provider_name; };
    GetCapability = [](OrtEp *self, const OrtGraph *graph,
                       OrtEpGraphSupportInfo *support) noexcept {
        return guarded([&] {
            static_cast<execution_provider_t *>(self)->claim_nodes(Ort::ConstGraph(graph), support);
        });
    };
    Compile = [](OrtEp *self, const OrtGraph **graphs, const OrtNode **nodes, size_t count,
                 OrtNodeComputeInfo **results, OrtNode ** /*contexts*/) noexcept {
        return guarded([&] {
            std::vector<std::unique_ptr<fused_node_t>> fused(count);
            for (size_t index = 0; index < count; ++index)
                fused[index] = std::make_unique<fused_node_t>(
                    Ort::ConstGraph(graphs[index]), Ort::ConstNode(nodes[index]),
                    static_cast<execution_provider_t *>(self)->session_);
            std::ranges::transform(fused, results, [](auto &node) { return node.release(); });
        });
    };
    ReleaseNodeComputeInfos = [](OrtEp *, OrtNodeComputeInfo **nodes, size_t count) noexcept {
        for (OrtNodeComputeInfo *node : std::span(nodes, count))
            delete static_cast<fused_node_t *>(node);
    };
    // Layouts within a group are the core's to choose.
    GetPreferredDataLayout = [](OrtEp *, OrtEpDataLayout *layout) noexcept -> OrtStatus * {
        *layout = OrtEpDataLayout_NCHW;
        return nullptr;
    };
}

void execution_provider_t::claim_nodes(Ort::ConstGraph graph, OrtEpGraphSupportInfo *support) {
    const model_t model = read_model(graph);
    const claims_t claims = claim(model, session_->options);
    session_->report.add_claims(model, claims);

    const std::vector<Ort::ConstNode> nodes = graph.GetNodes();
    const OrtNodeFusionOptions fusion{.ort_version_supported = ORT_API_VERSION,
                                      .drop_constant_initializers = true};
    for (const std::vector<int> &group : claims.groups) {
        std::vector<const OrtNode *> members(group.size());
        std::ranges::transform(group, members.begin(), [&](int node) { return nodes[node]; });
        Ort::ThrowOnError(Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(
            support, members.data(), members.size(), &fusion));
    }
}

} // namespace graft::provider
