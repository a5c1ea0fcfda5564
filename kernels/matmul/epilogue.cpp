#include "kernels/matmul/epilogue.hpp"

#include "graph/shapes.hpp"
#include "kernels/rows/region.hpp"

namespace graft {

refusal_t compile_epilogue(const context_t &context, const product_epilogue_t &epilogue,
                           row_program_t &program) {
    const indices_t &products = epilogue.products;
    // Weights of rank 1 leave the result without its axis of columns.
    const bool lacks_columns = context.input(products[0], 1).rank() == 1;
    dims_t dims = context.output(products[0]).dims;
    if (lacks_columns) dims.push_back(1);

    program_builder_t builder(context.machine);
    region_t region(context, builder);
    for (int index = 0; index < std::ssize(products); ++index) {
        const int node = products[index];
        region_t::term_t term = builder.tile(index, dims);
        if (context.graph.nodes[node].inputs.size() > 2) {
            tensor_t bias = without_leading_ones(context.input(node, 2));
            if (lacks_columns) bias = bias.unsqueezed(bias.rank());
            term = builder.apply("add", {term, builder.load(bias)});
        }
        region.define(context.graph.nodes[node].outputs[0], term, lacks_columns);
    }
    for (const int node : epilogue.followers)
        if (const refusal_t refusal = region.add(node)) return refusal;
    region.store_results_for_products(span_of(epilogue.nodes));
    dims_t order = identity_order(std::ssize(dims));
    if (epilogue.is_transposed) std::swap(order.end()[-2], order.back());
    return builder.build(program, dims, order);
}

} // namespace graft
