// One packed copy of a weight serves every batch size, and what to do when a "constant" changes.
#include <graft/graft.hpp>

#include "example.hpp"

using namespace example;

static void serve(const dnnl::engine &engine, dnnl::stream &stream) {
    constexpr int64_t depth = 128, cols = 256;
    const logical_tensor w(1, f32, {depth, cols}, strided, constant);
    floats_t ws = random_floats(depth * cols, 0.15F);
    auto partitions = partitions_of({op(0, op::kind::MatMul, {{0, f32}, w}, {{2, f32}})});

    const auto is_right_for = [&](int64_t rows) {
        const logical_tensor x(0, f32, {rows, depth}, strided), y(2, f32, {rows, cols}, strided);
        floats_t xs = random_floats(rows * depth), ys(rows * cols);
        partitions.at(0)
            .compile({x, w}, {y}, engine)
            .execute(stream, {{x, engine, xs.data()}, {w, engine, ws.data()}},
                     {{y, engine, ys.data()}});
        stream.wait();
        return nearly_equal(ys, multiply(xs, ws, depth));
    };

    check(is_right_for(1) && is_right_for(8) && is_right_for(100), "three batch sizes are right");
    const auto statistics = graft::constant_cache_statistics();
    check(statistics.fills == 1 && statistics.hits == 2, "the weight was packed once");

    ws[1000] += 1;
    graft::invalidate_constants();
    check(is_right_for(8), "a changed weight is seen after invalidate_constants");

    partitions.clear();
    check(graft::constant_cache_statistics().bytes == 0,
          "the packed weight goes with its partition");
}

int main() {
    return run(serve);
}
