#include "provider/evaluation.hpp"

#include "backend/core/partition.hpp"
#include "graph/op_classes.hpp"

namespace graft::provider {
namespace {

logical_tensor_t port_for(size_t id, data_type_t type, const dims_t &dims) {
    return described({.id = id}, {type, dims, dense_strides(dims)});
}

/// The plan cache makes this a matter of microseconds.
host_tensor_t run_one_op(term_t term, std::vector<host_tensor_t> tensors) {
    const auto op = std::make_shared<op_t>(term->op);
    op->inputs.clear();
    for (const host_tensor_t &operand : tensors)
        op->inputs.push_back(port_for(op->inputs.size(), operand.type, operand.dims));
    op->outputs = {port_for(op->inputs.size(), term->type, term->dims)};
    tensors.push_back(host_tensor_t::allocate(term->type, term->dims));

    const std::shared_ptr<const op_t> ops[] = {op};
    const core::partition_t partition({graph_t::link(ops, {})}, [](size_t) { return true; });
    std::vector<const logical_tensor_t *> inputs = pointers_to(op->inputs);
    std::vector<const logical_tensor_t *> outputs = pointers_to(op->outputs);
    const core::compiled_partition_t compiled =
        partition.compile({inputs, outputs}, {.memory = std::make_shared<scratch_pool_t>()},
                          std::make_shared<core::owner_t>());

    std::vector<std::byte *> addresses;
    for (const auto &port : compiled.ports())
        addresses.push_back(tensors[port.tensor.id].data.get());
    compiled.execute(threads_t(), {addresses});
    return tensors.back();
}

} // namespace

host_tensor_t evaluate(term_t term) {
    if (term->known) return *term->known;
    if (term->stored != nullptr && term->stored->tensor.data != nullptr)
        return term->stored->tensor;
    if (!term->is_computed()) fail(dnnl_runtime_error, "a value is needed before it is known");

    std::vector<host_tensor_t> operands;
    for (const term_t operand : term->operands)
        operands.push_back(evaluate(operand));
    if (term->is(ops::StaticReshape)) return {term->type, term->dims, operands[0].data};
    return run_one_op(term, std::move(operands));
}

} // namespace graft::provider
