// dnnl_graph_op_*
#include "backend/api/guard.hpp"
#include "backend/api/handles.hpp"
#include "graph/names.hpp"

using namespace graft;

namespace {

/// The attribute's number decides whether it is a scalar or a list. A scalar is read whatever the
/// length given, since callers pass zero for "not a list".
template <class T>
void set_numbers(dnnl_graph_op_t op, dnnl_graph_op_attr_t name, std::span<const T> values,
                 bool is_scalar) {
    deref(op, "op").attributes[static_cast<attr_t>(name)] =
        is_scalar ? attribute_t(*values.data())
                  : attribute_t(std::vector(values.begin(), values.end()));
}

} // namespace

dnnl_status_t dnnl_graph_op_create(dnnl_graph_op_t *op, size_t id, dnnl_graph_op_kind_t kind,
                                   const char *verbose_name) {
    return guarded([&] {
        dnnl_graph_op_t &result = deref(op, "op");
        op_t made{
            .id = id, .kind = static_cast<kind_t>(kind), .name = &deref(verbose_name, "the name")};
        if (made.name.empty()) made.name = text(name_of(made.kind), '_', id);
        result = new dnnl_graph_op{std::move(made)};
    });
}

dnnl_status_t dnnl_graph_op_destroy(dnnl_graph_op_t op) {
    delete op;
    return dnnl_success;
}

dnnl_status_t dnnl_graph_op_add_input(dnnl_graph_op_t op,
                                      const dnnl_graph_logical_tensor_t *input) {
    return guarded([&] { deref(op, "op").inputs.push_back(deref(input, "input")); });
}

dnnl_status_t dnnl_graph_op_add_output(dnnl_graph_op_t op,
                                       const dnnl_graph_logical_tensor_t *output) {
    return guarded([&] { deref(op, "op").outputs.push_back(deref(output, "output")); });
}

dnnl_status_t dnnl_graph_op_set_attr_f32(dnnl_graph_op_t op, dnnl_graph_op_attr_t name,
                                         const float *value, size_t value_len) {
    return guarded([&] {
        const bool is_scalar =
            (name > dnnl_graph_op_attr_undef && name < dnnl_graph_op_attr_scales) ||
            static_cast<attr_t>(name) == extra_attr::value;
        set_numbers(op, name, array_of(value, value_len, "value"), is_scalar);
    });
}

dnnl_status_t dnnl_graph_op_set_attr_s64(dnnl_graph_op_t op, dnnl_graph_op_attr_t name,
                                         const int64_t *value, size_t value_len) {
    return guarded([&] {
        const bool is_scalar = name >= dnnl_graph_op_attr_axis && name < dnnl_graph_op_attr_axes;
        set_numbers(op, name, array_of(value, value_len, "value"), is_scalar);
    });
}

dnnl_status_t dnnl_graph_op_set_attr_bool(dnnl_graph_op_t op, dnnl_graph_op_attr_t name,
                                          const uint8_t *value, size_t value_len) {
    return guarded([&] {
        require(value_len == 1, "a bool attribute has one value, not ", value_len);
        deref(op, "op").attributes[static_cast<attr_t>(name)] = deref(value, "value") != 0;
    });
}

dnnl_status_t dnnl_graph_op_set_attr_str(dnnl_graph_op_t op, dnnl_graph_op_attr_t name,
                                         const char *value, size_t value_len) {
    return guarded([&] {
        require(value_len > 0, "a string attribute may not be empty");
        deref(op, "op").attributes[static_cast<attr_t>(name)] = std::string(&deref(value, "value"));
    });
}

dnnl_status_t dnnl_graph_op_get_id(const_dnnl_graph_op_t op, size_t *id) {
    return guarded([&] { deref(id, "id") = deref(op, "op").id; });
}

dnnl_status_t dnnl_graph_op_get_kind(const_dnnl_graph_op_t op, dnnl_graph_op_kind_t *kind) {
    return guarded(
        [&] { deref(kind, "kind") = static_cast<dnnl_graph_op_kind_t>(deref(op, "op").kind); });
}
