#include "provider/builder.hpp"

#include "base/failure.hpp"
#include "graph/op_classes.hpp"
#include "graph/shapes.hpp"
#include "provider/evaluation.hpp"

namespace graft::provider {
namespace {

/// Shapes, pads and scales are shorter than this. Longer results are left to the run, since each
/// shape would otherwise keep its own.
constexpr int64_t most_folded_elements = 64;

bool is_worth_folding(const expression_t &term) {
    // A product reads the codes behind a dequantizer, however few they are.
    return term.size() <= most_folded_elements && !ops::dequantizers.has(term.op.kind) &&
           std::ranges::all_of(term.operands, [](term_t each) { return each->known.has_value(); });
}

} // namespace

expression_t &builder_t::append(data_type_t type, const dims_t &dims) {
    const size_t number = terms_.size();
    return terms_.emplace_back(tensor_t{type, dims, dense_strides(dims)}, number);
}

term_t builder_t::input(int position, const host_tensor_t &tensor, bool is_known) {
    expression_t &term = append(tensor.type, tensor.dims);
    term.input = position;
    if (is_known) term.known = tensor.clone();
    return &term;
}

term_t builder_t::constant(constant_t &constant) {
    expression_t &term = append(constant.tensor.type, constant.tensor.dims);
    term.stored = &constant;
    term.constant = constant.may_be_packed;
    if (constant.is_kept) term.known = constant.tensor;
    return &term;
}

terms_t builder_t::derived(std::string_view role,
                           function_ref_t<std::vector<host_tensor_t>()> make) {
    // Names of nodes need not be unique, but those of values are, and so are their numbers.
    const std::string name = std::to_string(node_->outputs[0]).append(role);
    terms_t terms;
    for (constant_t *made : constants_.derive(name, make))
        terms.push_back(constant(*made));
    return terms;
}

term_t builder_t::literal(host_tensor_t tensor) {
    expression_t &term = append(tensor.type, tensor.dims);
    term.known = std::move(tensor);
    return &term;
}

term_t builder_t::number(double value, data_type_t type) {
    const auto of = [&](auto element, data_type_t own_type) {
        return literal(host_tensor_t::of(own_type, {}, &element));
    };
    if (type == dnnl_s64) return of(static_cast<int64_t>(value), type);
    if (type == dnnl_s32) return of(static_cast<int32_t>(value), type);
    return of(static_cast<float>(value), dnnl_f32);
}

term_t builder_t::integers(const integers_t &values, const dims_t &dims) {
    return literal(host_tensor_t::of(dnnl_s64, dims, values.data()));
}

term_t builder_t::sequence(int64_t count, int64_t step, int64_t first) {
    integers_t values(count);
    for (int64_t index = 0; index < count; ++index)
        values[index] = first + index * step;
    return integers(values, {count});
}

term_t builder_t::op(kind_t kind, terms_t operands, attributes_t attributes,
                     std::optional<data_type_t> type) {
    constexpr kinds_t moves = {ops::views, ops::partial_views, ops::Gather, ops::Pad};
    const data_type_t first_type = operands[0]->type;
    const data_type_t result_type =
        type.value_or(moves.has(kind) ? first_type : widened(first_type));
    return add({.kind = kind, .attributes = std::move(attributes)}, std::move(operands),
               result_type);
}

term_t builder_t::add(op_t op, terms_t operands, data_type_t type) {
    op.id = terms_.size();
    op.name = node_->name;
    op.outputs = {{.id = op.id}};
    op.add_defaults();
    const shape_query_t query{op, {operands.begin(), operands.end()}};
    const dims_t dims = find_definition(op.kind)->shape(query);
    check_extent(op.id, dims, {});

    expression_t &term = append(type, dims);
    term.op = std::move(op);
    term.operands = std::move(operands);
    if (is_worth_folding(term)) {
        term.known = evaluate(&term);
        term.operands.clear();
    }
    return &term;
}

term_t builder_t::cast(term_t term, data_type_t type) {
    return term->type == type ? term : op(ops::TypeCast, {term}, {}, type);
}

term_t builder_t::reshape(term_t term, const dims_t &dims) {
    if (term->is(ops::StaticReshape)) term = term->operands[0];
    if (term->dims == dims) return term;
    return op(ops::StaticReshape, {term},
              {{attr_t::shape, list_of(dims)}, {attr_t::special_zero, false}});
}

term_t builder_t::transpose(term_t term, const dims_t &order) {
    if (order == identity_order(term->rank())) return term;
    return op(ops::StaticTranspose, {term}, {{attr_t::order, list_of(order)}});
}

term_t builder_t::expand(term_t term, const dims_t &dims) {
    if (broadcast(term->dims, dims) == term->dims) return term;
    return op(ops::Expand, {term}, {{attr_t::shape, list_of(dims)}});
}

term_t builder_t::slice(term_t term, int64_t axis, int64_t begin, int64_t end, int64_t step) {
    if (begin == 0 && end >= term->dim(axis) && step == 1) return term;
    return op(ops::Slice, {term},
              {{extra_attr::starts, integers_t{begin}},
               {extra_attr::ends, integers_t{end}},
               {attr_t::axes, integers_t{axis}},
               {attr_t::strides, integers_t{step}}});
}

term_t builder_t::scale(term_t term, float factor) {
    return factor == 1 ? term : op(ops::Multiply, {term, number(factor, term->type)});
}

term_t builder_t::filled(double value, data_type_t type, const dims_t &dims) {
    return expand(cast(number(value, type), type), dims);
}

term_t builder_t::gather(term_t term, term_t indices, int64_t axis) {
    return op(ops::Gather, {term, indices}, {{attr_t::axis, axis}});
}

term_t builder_t::select(term_t condition, term_t then, term_t otherwise) {
    // In the core the values alone give the shape.
    const std::optional<dims_t> values = broadcast(then->dims, otherwise->dims);
    if (values && broadcast(condition->dims, *values) != values)
        then = expand(then, condition->dims);
    return op(ops::Select, {condition, then, otherwise}, {}, widened(then->type));
}

term_t builder_t::copy(term_t term) {
    expression_t &result = append(term->type, term->dims);
    result.op = {.kind = ops::Expand, .attributes = {{attr_t::shape, list_of(term->dims)}}};
    result.operands = {term};
    return &result;
}

} // namespace graft::provider
