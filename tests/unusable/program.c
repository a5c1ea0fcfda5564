/* Succeeds if its first call is refused. */
#include <oneapi/dnnl/dnnl_graph.h>

int main(void) {
    dnnl_graph_graph_t graph = NULL;
    return dnnl_graph_graph_create(&graph, dnnl_cpu) == dnnl_unimplemented ? 0 : 1;
}
