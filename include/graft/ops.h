/* Ops that oneDNN's Graph API lacks. Pass a kind to dnnl_graph_op_create, and an attribute to the
 * dnnl_graph_op_set_attr functions, cast to oneDNN's types. docs/ops.md defines them. */
#ifndef GRAFT_OPS_H
#define GRAFT_OPS_H

/* NOLINTBEGIN(performance-enum-size): C has no smaller ones */

/** The numbers never change, and lie far from oneDNN's own. */
enum graft_op_kind {
    graft_op_slice = 0x4700,
    graft_op_split,
    graft_op_expand,
    graft_op_pad,
    graft_op_gather,
    graft_op_equal,
    graft_op_not_equal,
    graft_op_less,
    graft_op_less_equal,
    graft_op_greater,
    graft_op_logical_and,
    graft_op_logical_or,
    graft_op_logical_not,
    graft_op_sin,
    graft_op_cos,
    graft_op_erf,
    graft_op_slice_update
};

enum graft_op_attr {
    graft_op_attr_starts = 0x4700, /**< A list of s64. */
    graft_op_attr_ends,            /**< A list of s64. */
    graft_op_attr_value            /**< One f32. */
};

/* NOLINTEND(performance-enum-size) */

#endif
