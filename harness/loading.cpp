#include "harness/loading.hpp"

#include <regex>
#include <set>

#include "base/containers.hpp"
#include "base/failure.hpp"
#include "graph/names.hpp"

namespace graft::harness {
namespace {

template <class File, class Visit>
void for_each_tensor(File &file, const Visit &visit) {
    std::set<size_t> made;
    for (const op_t &op : file.ops)
        for (const logical_tensor_t &output : op.outputs)
            made.insert(output.id);
    for (auto &op : file.ops)
        for (auto *list : {&op.inputs, &op.outputs})
            for (auto &tensor : *list)
                visit(tensor, !made.contains(tensor.id));
}

/// In floating point, since the file may hold any numbers. An unknown dim counts as one.
double gibibytes_in(const logical_tensor_t &tensor) {
    const dims_t dims = dims_of(tensor), strides = strides_of(tensor);
    double count = 1, reach = 1;
    for (size_t axis = 0; axis < dims.size(); ++axis) {
        const double dim = std::max(static_cast<double>(dims[axis]), 1.0);
        count *= dim;
        if (axis < strides.size())
            reach += (dim - 1) * std::max(static_cast<double>(strides[axis]), 0.0);
    }
    return std::max(count, reach) * static_cast<double>(bits_of(tensor.data_type)) / 8 / (1 << 30);
}

void apply_shape(graph_file_t &file, const std::string &given) {
    require(given.size() < 300 &&
                std::regex_match(given, std::regex(R"(\d{1,19}=(\d{1,18}(x\d{1,18}){0,11})?)")),
            "--shape ", printable(given), " is not like 0=1x128x768");
    std::istringstream numbers(given);
    size_t id = 0;
    dims_t dims;
    numbers >> id;
    for (int64_t dim = 0; numbers.ignore() >> dim;)
        dims.push_back(dim);

    bool is_found = false, is_changed = false;
    for_each_tensor(file, [&](logical_tensor_t &tensor, bool is_input) {
        if (tensor.id != id || !is_input) return;
        is_found = true;
        if (tensor.ndims >= 0 && dims_of(tensor) == dims) return;
        is_changed = true;
        tensor = described(tensor,
                           {tensor.data_type, dims, dims_t(dims.size(), DNNL_GRAPH_UNKNOWN_DIM)});
    });
    require(is_found, "--shape ", given, ": the graph has no input ", id);
    if (is_changed) open_inner_shapes(file);
}

/// benchdnn writes the input that the last window leaves over as a negative pad, which the API
/// refuses. No pad at all leaves it over just the same.
void drop_negative_pads(op_t &op) {
    const auto found = op.attributes.find(attr_t::pads_end);
    if (auto *pads = found == op.attributes.end() ? nullptr : std::get_if<shape_t>(&found->second))
        for (int64_t &pad : *pads)
            pad = std::max<int64_t>(pad, 0);
}

} // namespace

graph_file_t load_graph(const std::filesystem::path &path, const std::vector<std::string> &shapes) {
    graph_file_t file = read_graph(path);
    file.settings.engine_kind = dnnl_cpu;
    std::ranges::for_each(file.ops, drop_negative_pads);
    try {
        require(!file.ops.empty(), "the graph has no ops");
        for (const std::string &shape : shapes)
            apply_shape(file, shape);
    } catch (const failure_t &failure) {
        fail(failure.status(), printable(path.string()), ": ", failure.what());
    }
    return file;
}

void open_inner_shapes(graph_file_t &file) {
    for_each_tensor(file, [](logical_tensor_t &tensor, bool is_input) {
        if (!is_input) tensor.ndims = DNNL_GRAPH_UNKNOWN_NDIMS;
    });
}

void require_within_limit(const logical_tensor_t &tensor) {
    require(gibibytes_in(tensor) <= max_gibibytes, "tensor ", tensor.id, " of shape ",
            to_text(dims_of(tensor)), " takes more than the limit of ", max_gibibytes, " GiB");
}

void require_runnable(const graph_file_t &file) {
    std::set<size_t> counted;
    double gibibytes = 0;
    for_each_tensor(file, [&](const logical_tensor_t &tensor, bool is_input) {
        require_within_limit(tensor);
        if (!is_input || !counted.insert(tensor.id).second) return;
        require(tensor.ndims >= 0 && !contains(dims_of(tensor), DNNL_GRAPH_UNKNOWN_DIM), "input ",
                tensor.id, " has an unknown shape; give one as in --shape ", tensor.id,
                "=1x128x768");
        gibibytes += gibibytes_in(tensor);
    });
    require(gibibytes <= max_gibibytes, "the inputs take more than the limit of ", max_gibibytes,
            " GiB");
}

logical_tensor_t with_strides(logical_tensor_t tensor) {
    const dims_t dims = dims_of(tensor), strides = strides_of(tensor);
    const auto is_negative = [](int64_t value) { return value < 0; };
    if (strides.size() == dims.size() && std::ranges::none_of(strides, is_negative)) {
        tensor.layout_type = dnnl_graph_layout_type_strided;
        return tensor;
    }
    const bool has_shape = std::ranges::none_of(dims, is_negative);
    return described(
        tensor, {tensor.data_type, dims,
                 has_shape ? dense_strides(dims) : dims_t(dims.size(), DNNL_GRAPH_UNKNOWN_DIM)});
}

} // namespace graft::harness
