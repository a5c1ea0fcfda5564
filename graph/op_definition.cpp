#include "graph/op_definition.hpp"

#include "base/failure.hpp"
#include "graph/names.hpp"
#include "graph/op_table.hpp"

namespace graft {
namespace {

constexpr auto definitions_by_index = [] {
    std::array<const op_definition_t *, kinds_t::capacity + 1> definitions{};
    for (const op_definition_t &definition : op_table::rows)
        definitions[kinds_t::index(definition.kind)] = &definition;
    return definitions;
}();

template <class... Parts>
[[noreturn]] void reject(const op_t &op, const Parts &...cause) {
    fail(dnnl_invalid_graph_op, op, ": ", cause...);
}

void validate_count(const op_t &op, const char *role, size_t count,
                    const op_definition_t::operands_t &operands) {
    size_t least = 0;
    size_t most = operands.size();
    std::string list;
    for (const std::string_view operand : operands) {
        if (!operand.ends_with('?')) ++least;
        if (operand.ends_with("...")) most = SIZE_MAX;
        list += text(list.empty() ? "" : ", ", operand);
    }
    if (count < least || count > most)
        reject(op, "it has ", count, ' ', role, ", and its kind has these: ", list);
}

void validate_attributes(const op_t &op, const op_definition_t &definition) {
    for (const attribute_definition_t &attribute : definition.attributes) {
        const auto given = op.attributes.find(attribute.name);
        if (given == op.attributes.end() && attribute.is_required)
            reject(op, "it lacks the attribute ", name_of(attribute.name));
        if (given != op.attributes.end() &&
            given->second.index() != static_cast<size_t>(attribute.type))
            reject(op, "the attribute ", name_of(attribute.name), " has to be of type ",
                   name_of(attribute.type));
    }
    if (!kinds_t::is_extra(op.kind)) return;
    for (const auto &[name, value] : op.attributes)
        if (definition.find_attribute(name) == nullptr)
            reject(op, "its kind has no attribute ", name_of(name));
    if (!definition.knows_attributes(op))
        reject(op, "an attribute has a value that its kind lacks");
}

small_vector_t<data_type_t> types_of(const std::vector<logical_tensor_t> &tensors) {
    small_vector_t<data_type_t> types;
    for (const logical_tensor_t &tensor : tensors)
        types.push_back(tensor.data_type);
    return types;
}

std::string type_names(const std::vector<logical_tensor_t> &tensors) {
    std::string names;
    for (const logical_tensor_t &tensor : tensors)
        names += text(names.empty() ? "" : ", ", name_of(tensor.data_type));
    return names;
}

} // namespace

std::optional<attribute_t> attribute_definition_t::default_value() const {
    if (words.size() > 0) return std::string(*words.begin());
    if (!default_number) return std::nullopt;
    if (type == attribute_type_t::f32) return static_cast<float>(*default_number);
    if (type == attribute_type_t::s64) return static_cast<int64_t>(*default_number);
    return *default_number != 0;
}

const attribute_definition_t *op_definition_t::find_attribute(attr_t attribute) const {
    const auto *found = std::ranges::find(attributes, attribute, &attribute_definition_t::name);
    return found == attributes.end() ? nullptr : found;
}

bool op_definition_t::knows_attributes(const op_t &op) const {
    return std::ranges::all_of(op.attributes, [&](const auto &given) {
        const attribute_definition_t *known = find_attribute(given.first);
        const auto *word = std::get_if<std::string>(&given.second);
        return known != nullptr && (word == nullptr || contains(known->words, *word));
    });
}

bool op_definition_t::takes_types(std::span<const data_type_t> of_inputs,
                                  std::span<const data_type_t> of_outputs) const {
    const auto all_within = [](std::span<const data_type_t> given, types_t allowed) {
        return std::ranges::all_of(given, [&](data_type_t type) { return allowed.has(type); });
    };
    return std::ranges::any_of(types, [&](const overload_t &overload) {
        return overload.first_input.has(of_inputs[0]) &&
               all_within(of_inputs.subspan(1), overload.other_inputs) &&
               all_within(of_outputs, overload.keeps_type ? of_inputs[0] : overload.outputs);
    });
}

const op_definition_t *find_definition(kind_t kind) {
    return definitions_by_index[kinds_t::index(kind)];
}

std::span<const op_definition_t> op_definitions() {
    return op_table::rows;
}

bool takes_declared_types(const op_t &op) {
    const op_definition_t *definition = find_definition(op.kind);
    return definition != nullptr && !op.inputs.empty() &&
           definition->takes_types(span_of(types_of(op.inputs)), span_of(types_of(op.outputs)));
}

void validate(const op_t &op) {
    const op_definition_t *definition = find_definition(op.kind);
    if (definition == nullptr)
        reject(op, "there is no kind of op with the number ", static_cast<int>(op.kind));
    if (!definition->has_kernel()) return;

    validate_count(op, "inputs", op.inputs.size(), definition->inputs);
    validate_count(op, "outputs", op.outputs.size(), definition->outputs);
    validate_attributes(op, *definition);
    if (kinds_t::is_extra(op.kind) && !takes_declared_types(op))
        reject(op, "its kind does not make ", type_names(op.outputs), " of ",
               type_names(op.inputs));
}

} // namespace graft
