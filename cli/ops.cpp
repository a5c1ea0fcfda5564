// graft ops
#include <iostream>

#include <boost/algorithm/string/join.hpp>

#include "base/failure.hpp"
#include "cli/commands.hpp"
#include "graph/names.hpp"
#include "graph/op_definition.hpp"

namespace graft::cli {
namespace {

template <class Range, class Describe>
std::string joined(const Range &items, const char *separator, const Describe &describe) {
    std::vector<std::string> texts;
    for (const auto &item : items)
        if (std::string each = text(describe(item)); !each.empty())
            texts.push_back(std::move(each));
    return boost::join(texts, separator);
}

std::string types_text(types_t types) {
    constexpr data_type_t all[] = {dnnl_f32, dnnl_bf16, dnnl_f16, dnnl_s64, dnnl_s32,
                                   dnnl_s8,  dnnl_u8,   dnnl_s4,  dnnl_u4,  dnnl_boolean};
    return joined(all, " ", [&](data_type_t type) { return types.has(type) ? name_of(type) : ""; });
}

std::string overload_text(const overload_t &overload, bool has_other_inputs) {
    const bool inputs_differ = has_other_inputs && overload.other_inputs != overload.first_input;
    std::string result = types_text(overload.first_input);
    if (inputs_differ) result += text(", with ", types_text(overload.other_inputs));
    if (overload.keeps_type) return result + " to the same";
    if (!inputs_differ && overload.outputs == overload.first_input) return result;
    return text(result, " to ", types_text(overload.outputs));
}

std::string attribute_text(const attribute_definition_t &attribute) {
    const std::string_view name = name_of(attribute.name);
    if (attribute.is_required) return text(name);
    if (attribute.words.size() > 0)
        return text(name, '=', joined(attribute.words, "/", std::identity()));
    return attribute.default_number ? text(name, '=', *attribute.default_number) : text(name, '?');
}

void print_ops() {
    std::cout << "| Op | Inputs | Outputs | Attributes | Types |\n|---|---|---|---|---|\n";
    for (const op_definition_t &op : op_definitions()) {
        if (!op.has_kernel()) continue;
        const auto describe_types = [&](const overload_t &overload) {
            return overload_text(overload, op.inputs.size() > 1);
        };
        std::cout << "| `" << op.name << (kinds_t::is_extra(op.kind) ? "` (extra)" : "`") << " | "
                  << joined(op.inputs, ", ", std::identity()) << " | "
                  << joined(op.outputs, ", ", std::identity()) << " | "
                  << joined(op.attributes, ", ", attribute_text) << " | "
                  << joined(op.types, "; ", describe_types) << " |\n";
    }
}

} // namespace

void add_ops(CLI::App &app) {
    app.add_subcommand("ops", "List the ops that Graft has kernels for, as a Markdown table")
        ->callback(print_ops);
}

} // namespace graft::cli
