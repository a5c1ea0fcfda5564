#include "provider/group.hpp"

#include <cstring>
#include <ranges>
#include <unordered_map>

#include <malloc.h>

#include "graph/names.hpp"
#include "provider/lowering/table.hpp"

namespace graft::provider {
namespace {

/// Exporters share equal small constants. But what is packed with one node's weights is handed over
/// with them, so each use gets a value of its own.
void separate_small_constants(model_t &model) {
    for (int index = 0; index < std::ssize(model.nodes); ++index) {
        for (int &input : model.nodes[index].inputs) {
            if (input == absent) continue;
            model_value_t &shared = model.values[input];
            if (!shared.constant || shared.consumers.size() == 1 ||
                shared.constant->size() > constant_t::most_kept_elements)
                continue;
            remove_from(shared.consumers, index);
            model_value_t own{.type = shared.type,
                              .dims = shared.dims,
                              .constant = shared.constant,
                              .consumers = {index}};
            input = static_cast<int>(model.values.size());
            model.values.push_back(std::move(own));
        }
    }
}

/// Whether only some of its rows are read in a run.
bool is_table(const model_t &model, const model_value_t &value) {
    return std::ranges::all_of(value.consumers, [&](int consumer) {
        const std::string &op = model.nodes[consumer].op;
        return op == "Gather" || op == "com.microsoft.EmbedLayerNormalization";
    });
}

/// ONNX Runtime frees its own once the groups are compiled.
host_tensor_t own_constant(const model_value_t &value) {
    const host_tensor_t &given = value.constant.value();
    // Weights are then packed straight from their file, and a table takes memory as it is read.
    const bool is_worth_mapping = value.external && given.size() > constant_t::most_kept_elements;
    const auto mapped = is_worth_mapping ? map_again(given, *value.external) : std::nullopt;
    return mapped ? *mapped : given.clone();
}

} // namespace

group_t::group_t(model_t model, const std::vector<std::string> &inputs,
                 const std::vector<std::string> &outputs, session_t &session)
    : session_(session), model_(std::move(model)),
      context_{.host = {session.options.threads, session.scratch},
               .settings = {.fpmath = session.options.fpmath, .fpmath_applies_to_int = true}} {
    std::unordered_map<std::string, int> numbers;
    for (int value = 0; value < std::ssize(model_.values); ++value)
        numbers.emplace(model_.values[value].name, value);
    for (const std::string &name : inputs)
        inputs_.push_back(numbers.at(name));
    for (const std::string &name : outputs)
        outputs_.push_back(numbers.at(name));

    for (model_value_t &value : model_.values)
        if (value.constant) value.constant = own_constant(value);
    separate_small_constants(model_);
    mark_deciding_values();
    adopt_constants();
}

void group_t::mark_deciding_values() {
    is_deciding_.resize(model_.values.size());
    const auto is_deciding = [&](int value) { return value != absent && is_deciding_[value]; };
    for (const model_node_t &node : std::views::reverse(model_.nodes)) {
        const node_view_t view(model_, node);
        const lowering_t &lowering = *find_lowering(node.op);
        const bool is_evaluated =
            lowering.work != work_t::measure && std::ranges::any_of(node.outputs, is_deciding);
        for (size_t index = 0; index < node.inputs.size(); ++index)
            if (view.has_input(index) && (is_evaluated || lowering.needs_value_of(view, index)))
                is_deciding_[node.inputs[index]] = true;
    }
}

void group_t::adopt_constants() {
    stored_.resize(model_.values.size());
    for (int number = 0; number < std::ssize(model_.values); ++number) {
        model_value_t &value = model_.values[number];
        if (!value.constant) continue;
        constant_t &constant = constants_.add(*value.constant);
        constant.is_kept |= is_deciding_[number];
        // The rows of a table are read fastest where they lie.
        constant.may_be_packed = !is_table(model_, value);
        if (!constant.is_kept) value.constant->data.reset();
        stored_[number] = &constant;
    }
}

signature_t group_t::key_for(std::span<const host_tensor_t> inputs) const {
    signature_t key;
    for (size_t index = 0; index < inputs.size(); ++index) {
        const host_tensor_t &input = inputs[index];
        key.push_back(std::ssize(input.dims));
        key.insert(key.end(), input.dims.begin(), input.dims.end());
        if (!is_deciding_[inputs_[index]]) continue;
        const size_t first = key.size();
        key.resize(first + ceil_div(std::ssize(input.bytes()), sizeof(int64_t)));
        std::ranges::copy(input.bytes(), reinterpret_cast<std::byte *>(key.data() + first));
    }
    return key;
}

std::shared_ptr<const program_t> group_t::program_for(std::span<const host_tensor_t> inputs,
                                                      const threads_t &threads) {
    signature_t key = key_for(inputs);
    if (auto program = programs_.find(key)) return program;

    const std::scoped_lock lock(lowering_mutex_);
    if (auto program = programs_.find(key)) return program;
    // ONNX Runtime has freed its initializers by now, but malloc keeps most of their pages.
    std::call_once(session_.first_run, malloc_trim, 0);
    std::shared_ptr<const program_t> program = make_program(inputs, threads);
    if (const core::compiled_partition_t *compiled = program->compiled()) {
        // No program has been seen by another thread yet, so nothing reads what this frees.
        if (!has_handed_over_) constants_.hand_over(*compiled, threads);
        session_.report.add_program(*program->partition(), *compiled);
        has_handed_over_ = true;
    }
    programs_.insert(std::move(key), program);
    return program;
}

std::shared_ptr<const program_t> group_t::make_program(std::span<const host_tensor_t> inputs,
                                                       const threads_t &threads) {
    builder_t builder(constants_, session_.options, threads);
    std::vector<term_t> terms(model_.values.size());
    for (int index = 0; index < std::ssize(inputs); ++index)
        terms[inputs_[index]] = builder.input(index, inputs[index], is_deciding_[inputs_[index]]);
    for (size_t value = 0; value < terms.size(); ++value)
        if (stored_[value] != nullptr) terms[value] = builder.constant(*stored_[value]);

    for (const model_node_t &node : model_.nodes) {
        builder.begin_node(node);
        try {
            lower_node({model_, node}, builder, terms);
        } catch (const failure_t &failure) {
            fail(failure.status(), "the ", node.op, " node '", printable(node.name),
                 "' cannot take its inputs: ", failure.what());
        }
    }

    terms_t outputs;
    for (const int value : outputs_)
        outputs.push_back(builder.cast(terms[value], model_.values[value].type));
    return std::make_shared<program_t>(builder, std::move(outputs), context_);
}

} // namespace graft::provider
