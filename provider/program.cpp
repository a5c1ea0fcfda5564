#include "provider/program.hpp"

#include <ranges>

#include "graph/op_classes.hpp"

namespace graft::provider {
namespace {

/// Constants have the ids below.
constexpr size_t first_variable_id = size_t{1} << 32;

/// The terms that some outputs depend on, as the core's graph.
class live_graph_t {
public:
    live_graph_t(const std::deque<expression_t> &all, const terms_t &outputs) : ids_(all.size()) {
        std::vector<bool> is_live(all.size());
        for (const term_t output : outputs)
            is_live[output->number] = true;
        for (const expression_t &term : std::views::reverse(all))
            for (const term_t operand : term.operands)
                if (is_live[term.number]) is_live[operand->number] = true;

        for (const expression_t &term : all) {
            if (!is_live[term.number]) continue;
            const size_t next_id = first_variable_id + inputs.size() + ops_.size();
            ids_[term.number] = term.stored != nullptr ? term.stored->id : next_id;
            if (term.is_computed()) {
                add_op(term);
            } else {
                inputs.push_back(&term);
                signature.insert(signature.end(), {id_of(&term), term.type, term.rank()});
            }
        }
        for (const term_t output : outputs) {
            output_ids_.push_back(ids_[output->number]);
            signature.push_back(id_of(output));
        }
    }

    logical_tensor_t port_for(term_t term) const {
        const auto property = term->constant ? dnnl_graph_tensor_property_constant
                                             : dnnl_graph_tensor_property_variable;
        return described({.id = ids_[term->number], .property = property}, *term);
    }

    /// Call it once at most.
    std::shared_ptr<const core::partition_t> partition(const graph_settings_t &settings) {
        std::vector<op_t> ops;
        ops.reserve(ops_.size());
        for (auto &[term, op] : ops_) {
            for (const term_t operand : term->operands)
                op.inputs.push_back(declaration_of(operand));
            op.outputs = {declaration_of(term)};
            ops.push_back(std::move(op));
        }
        return core::partition_whole(std::move(ops), output_ids_, settings);
    }

    std::vector<term_t> inputs;
    integers_t sizes;      ///< What the open sizes stand for.
    signature_t signature; ///< Of all but those and the dims.

private:
    int64_t id_of(term_t term) const { return static_cast<int64_t>(ids_[term->number]); }

    logical_tensor_t declaration_of(term_t term) const {
        logical_tensor_t tensor = port_for(term);
        if (term->stored != nullptr) return tensor;
        std::fill_n(tensor.dims, tensor.ndims, DNNL_GRAPH_UNKNOWN_DIM);
        tensor.layout_type = dnnl_graph_layout_type_undef;
        return tensor;
    }

    void add_op(const expression_t &term) {
        op_t op = term.op;
        op.id = ops_.size();
        leave_sizes_open(op);
        signature.insert(signature.end(), {static_cast<int64_t>(op.kind), op.may_round_source,
                                           term.type, term.rank(), std::ssize(term.operands)});
        for (const term_t operand : term.operands)
            signature.push_back(id_of(operand));
        append_attributes(signature, op);
        ops_.emplace_back(&term, std::move(op));
    }

    void leave_sizes_open(op_t &op) {
        for (const attr_t name : {attr_t::shape, attr_t::sizes, extra_attr::starts,
                                  extra_attr::ends, attr_t::pads_begin, attr_t::pads_end}) {
            const auto found = op.attributes.find(name);
            if (found == op.attributes.end() || op.kind == ops::Convolution) continue;
            auto &list = std::get<integers_t>(found->second);
            for (size_t position = 0; position < list.size(); ++position) {
                op.open_sizes.push_back({name, position, sizes.size()});
                sizes.push_back(std::exchange(list[position], 1));
            }
        }
    }

    std::vector<size_t> ids_; ///< By the number of the term.
    std::vector<std::pair<term_t, op_t>> ops_;
    std::vector<size_t> output_ids_;
};

} // namespace

program_t::program_t(builder_t &builder, terms_t outputs, program_context_t &context) {
    for (int index = 0; index < std::ssize(outputs); ++index) {
        term_t &output = outputs[index];
        output_dims_.push_back(output->dims);
        if (output->known) {
            known_outputs_.emplace_back(index, *output->known);
            output = nullptr;
        } else if (!output->is_computed() || std::ranges::count(outputs, output) > 1) {
            output = builder.copy(output);
        }
    }
    if (known_outputs_.size() < outputs.size()) compile(builder, outputs, context);
}

/// The outputs that are known are null.
void program_t::compile(const builder_t &builder, const terms_t &outputs,
                        program_context_t &context) {
    terms_t computed;
    std::vector<int> positions;
    for (int index = 0; index < std::ssize(outputs); ++index) {
        if (outputs[index] == nullptr) continue;
        computed.push_back(outputs[index]);
        positions.push_back(index);
    }

    live_graph_t graph(builder.terms(), computed);
    partition_ = context.partitions.find(graph.signature);
    if (partition_ == nullptr) {
        partition_ = graph.partition(context.settings);
        context.partitions.insert(graph.signature, partition_);
    }

    const auto ports_for = [&](const auto &terms) {
        std::vector<logical_tensor_t> ports;
        ports.reserve(terms.size());
        for (const term_t term : terms)
            ports.push_back(graph.port_for(term));
        return ports;
    };
    const std::vector<logical_tensor_t> input_ports = ports_for(graph.inputs);
    const std::vector<logical_tensor_t> output_ports = ports_for(computed);
    std::vector<const logical_tensor_t *> input_list = pointers_to(input_ports);
    std::vector<const logical_tensor_t *> output_list = pointers_to(output_ports);
    compiled_ =
        partition_->compile({input_list, output_list, graph.sizes}, context.host, context.owner);

    for (const auto &port : compiled_->ports()) {
        const term_t input = port.is_input ? graph.inputs[port.position] : nullptr;
        if (input == nullptr)
            sources_.push_back({.output = positions[port.position]});
        else if (input->input != absent)
            sources_.push_back({.input = input->input});
        else if (input->stored != nullptr)
            sources_.push_back({.fixed = &input->stored->tensor.data});
        else
            sources_.push_back({.fixed = &literals_.emplace_back(input->known.value().data)});
    }
}

void program_t::run(std::span<const host_tensor_t> inputs, std::span<std::byte *const> outputs,
                    const threads_t &threads) const {
    for (const auto &[index, value] : known_outputs_)
        std::ranges::copy(value.bytes(), outputs[index]);
    if (!compiled_) return;

    small_vector_t<std::byte *, 512> addresses;
    for (const source_t &source : sources_) {
        if (source.fixed != nullptr)
            addresses.push_back(source.fixed->get());
        else if (source.input != absent)
            addresses.push_back(inputs[source.input].data.get());
        else
            addresses.push_back(outputs[source.output]);
    }
    compiled_->execute(threads, {.addresses = {addresses.data(), addresses.size()}});
}

} // namespace graft::provider
