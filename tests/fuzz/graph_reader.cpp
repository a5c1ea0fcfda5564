// A libFuzzer target, which ./dev fuzz runs: any bytes give a graph or a failure_t.
#include "base/failure.hpp"
#include "graph/graph_file.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
    try {
        graft::parse_graph({data, size});
    } catch (const graft::failure_t &) {
        return 0;
    }
    return 0;
}
