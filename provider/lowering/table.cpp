#include "provider/lowering/table.hpp"

#include <unordered_map>

#include "base/failure.hpp"
#include "graph/names.hpp"
#include "provider/evaluation.hpp"

namespace graft::provider {

terms_t call_t::operands() const {
    terms_t given;
    for (size_t index = 0; index < node().inputs.size(); ++index)
        if (has_input(index)) given.push_back((*this)[index]);
    return given;
}

integers_t call_t::integers(size_t index) const {
    return has_input(index) ? evaluate((*this)[index]).integers() : integers_t{};
}

int64_t call_t::resolve(int64_t axis, int64_t rank) const {
    require(axis >= -rank && axis < rank, "rank ", rank, " has no axis ", axis);
    return axis < 0 ? axis + rank : axis;
}

void call_t::supersede(size_t index) const {
    if (input(index).consumers.size() == 1) (*this)[index]->stored->is_superseded = true;
}

bool lowering_t::needs_value_of(const node_view_t &node, size_t input) const {
    return contains(deciding, input) || (folds_integers && !is_float(node.input(0).type));
}

const lowering_t *find_lowering(std::string_view op) {
    static const auto by_op = [] {
        std::unordered_map<std::string_view, lowering_t> all;
        for (const auto family :
             {elementwise_lowerings, gather_lowerings, image_lowerings, movement_lowerings,
              product_lowerings, quantized_lowerings, row_lowerings, transformer_lowerings})
            for (lowering_t &row : family())
                all.emplace(row.op, std::move(row));
        return all;
    }();
    const auto found = by_op.find(op);
    return found == by_op.end() ? nullptr : &found->second;
}

std::string why_left(const node_view_t &view, bool reads_sizes) {
    const model_node_t &node = view.node();
    if (!node.provider.empty()) return node.provider + " has taken it";
    // ONNX Runtime may still rewrite the body of any other op, and then trips over a fused node.
    const std::string &outer = view.model().enclosing_op;
    if (!outer.empty() && outer != "If" && outer != "Loop" && outer != "Scan")
        return "it is inside " + outer;
    const lowering_t *lowering = find_lowering(node.op);
    if (lowering == nullptr) return "Graft has no kernel for this op";
    for (const auto &[name, value] : node.attributes) {
        if (!contains(lowering->attributes, name))
            return text("Graft does not know its attribute ", name);
        if (std::holds_alternative<std::monostate>(value))
            return text("Graft does not know the type of its attribute ", name);
    }
    for (const auto *operands : {&node.inputs, &node.outputs})
        for (const int value : *operands)
            if (value != absent && view.model().values[value].type == dnnl_data_type_undef)
                return text("Graft has no type for ", view.model().values[value].name);

    if (!view.has_input(0) || !view.has_output(0)) return "it lacks its first input or output";
    const data_type_t type = view.input(0).type;
    if (!lowering->types.has(type)) return text("Graft has no kernel for it on ", name_of(type));
    if (lowering->folds_integers && !is_float(type) && !reads_sizes)
        return "Graft takes it on integers only if they are sizes";
    const refusal_t refusal = lowering->why_not == nullptr ? nullptr : lowering->why_not(view);
    return refusal == nullptr ? "" : refusal;
}

void lower_node(const node_view_t &node, builder_t &builder, std::vector<term_t> &terms) {
    const call_t call(node, builder, terms);
    call.set_output(0, find_lowering(node.node().op)->lower(call));
}

refusal_t why_not_one_output(const node_view_t &node) {
    return node.needs_outputs_from(1) ? "Graft computes only its first output" : nullptr;
}

} // namespace graft::provider
