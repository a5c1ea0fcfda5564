#include "harness/tensors.hpp"

#include <set>

#include "harness/inputs.hpp"
#include "harness/loading.hpp"

namespace graft::harness {

void tensors_t::set_up(const graph_file_t &file, bool guarded, uint64_t seed) {
    std::set<size_t> made, read, ended;
    for (const op_t &op : file.ops) {
        for (const logical_tensor_t &output : op.outputs)
            made.insert(output.id);
        for (const logical_tensor_t &input : op.inputs)
            (op.kind == kind_t::End ? ended : read).insert(input.id);
    }
    for (const size_t id : made)
        if (ended.contains(id) || !read.contains(id)) result_ids_.push_back(id);

    require_runnable(file);
    for (const op_t &op : file.ops) {
        for (size_t index = 0; index < op.inputs.size(); ++index) {
            const logical_tensor_t &input = op.inputs[index];
            if (made.contains(input.id) || storages_.contains(input.id)) continue;
            input_ids_.push_back(input.id);
            if (input.property == dnnl_graph_tensor_property_host_scalar)
                scalar_ids_.push_back(input.id);
            const auto added = storages_.try_emplace(input.id, with_strides(input), guarded);
            fill_input(op, index, added.first->second, seed);
        }
    }
}

logical_tensor_t tensors_t::wanted_for(const logical_tensor_t &output) const {
    logical_tensor_t wanted = with_strides(output);
    if (!contains(result_ids_, output.id) || output.layout_type == dnnl_graph_layout_type_any)
        wanted.layout_type = dnnl_graph_layout_type_any;
    return wanted;
}

void tensors_t::set(size_t id, const std::vector<double> &values) const {
    size_t next = 0;
    storage(id).write([&] { return values[next++ % values.size()]; });
}

arrays_t tensors_t::arrays_of(const std::vector<size_t> &ids) const {
    arrays_t arrays;
    for (const size_t id : ids)
        arrays.emplace(id, storage(id).read());
    return arrays;
}

} // namespace graft::harness
