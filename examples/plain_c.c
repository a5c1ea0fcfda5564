/* y = ReLU(x W) through the C API. */
#include <stdio.h>
#include <stdlib.h>

#include <graft/graft.h>
#include <oneapi/dnnl/dnnl_graph.h>

static void check(dnnl_status_t status) {
    if (status == dnnl_success) return;
    fprintf(stderr, "status %d: %s\n", (int)status, graft_last_error());
    exit(1);
}

static dnnl_graph_logical_tensor_t matrix(size_t id, dnnl_dim_t rows, dnnl_dim_t cols) {
    const dnnl_dims_t dims = {rows, cols};
    dnnl_graph_logical_tensor_t tensor;
    check(dnnl_graph_logical_tensor_init_with_dims(&tensor, id, dnnl_f32, 2, dims,
                                                   dnnl_graph_layout_type_strided,
                                                   dnnl_graph_tensor_property_undef));
    return tensor;
}

static void add_op(dnnl_graph_graph_t graph, size_t id, dnnl_graph_op_kind_t kind, size_t count,
                   const dnnl_graph_logical_tensor_t *inputs,
                   const dnnl_graph_logical_tensor_t *output) {
    dnnl_graph_op_t op = NULL;
    check(dnnl_graph_op_create(&op, id, kind, ""));
    for (size_t i = 0; i < count; ++i)
        check(dnnl_graph_op_add_input(op, &inputs[i]));
    check(dnnl_graph_op_add_output(op, output));
    check(dnnl_graph_add_op(graph, op));
    check(dnnl_graph_op_destroy(op));
}

int main(void) {
    enum { x, w, product, y, count };
    const dnnl_graph_logical_tensor_t ports[count] = {matrix(x, 1, 3), matrix(w, 3, 2),
                                                      matrix(product, 1, 2), matrix(y, 1, 2)};
    float data[count][6] = {[x] = {1, 2, 3}, [w] = {1, -1, 2, -2, 3, -3}, [y] = {-1, -1}};

    dnnl_graph_graph_t graph = NULL;
    dnnl_graph_partition_t partition = NULL;
    check(dnnl_graph_graph_create(&graph, dnnl_cpu));
    add_op(graph, 0, dnnl_graph_op_matmul, 2, &ports[x], &ports[product]);
    add_op(graph, 1, dnnl_graph_op_relu, 1, &ports[product], &ports[y]);
    check(dnnl_graph_graph_finalize(graph));
    check(dnnl_graph_graph_filter(graph, dnnl_graph_partition_policy_fusion));
    check(dnnl_graph_graph_get_partitions(graph, 1, &partition));
    check(dnnl_graph_graph_destroy(graph));

    dnnl_engine_t engine = NULL;
    dnnl_graph_compiled_partition_t compiled = NULL;
    const dnnl_graph_logical_tensor_t *inputs[] = {&ports[x], &ports[w]}, *output = &ports[y];
    check(dnnl_engine_create(&engine, dnnl_cpu, 0));
    check(dnnl_graph_compiled_partition_create(&compiled, partition));
    check(dnnl_graph_partition_compile(partition, compiled, 2, inputs, 1, &output, engine));
    check(dnnl_graph_partition_destroy(partition));

    dnnl_stream_t stream = NULL;
    dnnl_graph_tensor_t tensors[count];
    check(dnnl_stream_create(&stream, engine, dnnl_stream_default_flags));
    for (int i = 0; i < count; ++i)
        check(dnnl_graph_tensor_create(&tensors[i], &ports[i], engine, data[i]));
    const_dnnl_graph_tensor_t sources[] = {tensors[x], tensors[w]}, result = tensors[y];
    check(dnnl_graph_compiled_partition_execute(compiled, stream, 2, sources, 1, &result));
    check(dnnl_stream_wait(stream));

    for (int i = 0; i < count; ++i)
        check(dnnl_graph_tensor_destroy(tensors[i]));
    check(dnnl_graph_compiled_partition_destroy(compiled));
    check(dnnl_stream_destroy(stream));
    check(dnnl_engine_destroy(engine));

    printf("y = [%g, %g]\n", data[y][0], data[y][1]);
    return data[y][0] == 14 && data[y][1] == 0 ? 0 : 1;
}
