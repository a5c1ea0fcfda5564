#include "harness/runner.hpp"

#include <bit>
#include <set>

#include "base/failure.hpp"
#include "graph/names.hpp"
#include "harness/inputs.hpp"
#include "harness/streams.hpp"

namespace graft::harness {
namespace {

/// The C++ class keeps its C struct to itself, and holds nothing else.
logical_tensor_t to_c(const api::logical_tensor &tensor) {
    return std::bit_cast<logical_tensor_t>(tensor);
}

} // namespace

runner runner_of(const graph_file_t &file) {
    api::graph graph = to_api(file);
    return runner(graph);
}

runner_t::runner_t(const graph_file_t &file, run_options_t options)
    : options_(std::move(options)),
      engine_(options_.stream ? options_.stream->get_engine()
                              : dnnl::engine(dnnl::engine::kind::cpu, 0)),
      stream_(options_.stream ? *options_.stream : default_stream(engine_)),
      partitions_(to_api(file).get_partitions(options_.policy)) {
    for (const op_t &op : file.ops)
        kinds_.emplace(op.id, op.kind);
    if (is_supported()) set_up(file, options_.guarded, options_.seed);
}

bool runner_t::is_end(const api::partition &partition) const {
    return !partition.is_supported() && kinds_.at(partition.get_ops()[0]) == kind_t::End;
}

bool runner_t::is_supported() const {
    return std::ranges::all_of(partitions_, [&](const api::partition &partition) {
        return partition.is_supported() || is_end(partition);
    });
}

std::string runner_t::kinds_of(const std::vector<size_t> &ops) const {
    std::string kinds;
    for (const size_t id : ops)
        kinds += text(kinds.empty() ? "" : "+", name_of(kinds_.at(id)));
    return kinds;
}

std::string runner_t::describe_partitions() const {
    std::string result;
    for (const api::partition &partition : partitions_) {
        result += text(result.empty() ? "" : " | ", partition.is_supported() ? "" : "!");
        result += kinds_of(partition.get_ops());
    }
    return result;
}

void runner_t::compile() {
    for (const api::partition &partition : partitions_)
        if (!partition.is_supported() && !is_end(partition))
            fail(dnnl_unimplemented, "no backend runs ", kinds_of(partition.get_ops()), " (op ",
                 partition.get_ops()[0], ')');
    steps_.clear();
    aliased_.clear();
    std::map<size_t, int> reads_left;
    for (const size_t id : result_ids_)
        ++reads_left[id];
    for (const api::partition &partition : partitions_)
        for (const api::logical_tensor &port : partition.get_input_ports())
            ++reads_left[port.get_id()];
    for (const api::partition &partition : partitions_)
        if (!is_end(partition)) compile_step(partition, reads_left);
}

void runner_t::reshape(size_t id, const shape_t &shape) {
    const dims_t dims(shape.begin(), shape.end());
    const logical_tensor_t &was = storage(id).description();
    storages_.at(id) =
        storage_t(described(was, {was.data_type, dims, dense_strides(dims)}), options_.guarded);
    fill_input({}, 0, storage(id), ++options_.seed);
    steps_.clear();
}

void runner_t::compile_step(const api::partition &partition, std::map<size_t, int> &reads_left) {
    step_t step{.ops = partition.get_ops()};
    std::vector<api::logical_tensor> inputs, outputs;
    for (const api::logical_tensor &port : partition.get_input_ports()) {
        step.input_ids.push_back(port.get_id());
        inputs.emplace_back(storage(port.get_id()).description());
        step.inputs.push_back(tensor_for(port.get_id()));
        --reads_left[port.get_id()];
    }
    for (const api::logical_tensor &port : partition.get_output_ports()) {
        const logical_tensor_t wanted = wanted_for(to_c(port));
        outputs.emplace_back(wanted);
        step.output_ids.push_back(wanted.id);
    }
    step.compiled = partition.compile(inputs, outputs, engine_);

    for (const api::logical_tensor &port : outputs) {
        const api::logical_tensor result = step.compiled.query_logical_tensor(port.get_id());
        require_within_limit(to_c(result));
        storages_.insert_or_assign(
            port.get_id(), storage_t(to_c(result), options_.guarded, result.get_mem_size()));
    }
    for (const auto &[input, output] : step.compiled.get_inplace_ports()) {
        if (!options_.in_place || reads_left[input] > 0) continue;
        storages_.at(output) = storage(input).renamed(storage(output).description());
        aliased_.emplace_back(input, output);
    }
    for (const api::logical_tensor &port : outputs)
        step.outputs.push_back(tensor_for(port.get_id()));

    if (options_.own_scratchpad) {
        const api::logical_tensor wanted = step.compiled.get_scratchpad_logical_tensor();
        step.scratch.emplace(byte_vector(static_cast<int64_t>(wanted.get_mem_size()) | 1), true);
        step.scratchpad = api::tensor(wanted, engine_, step.scratch->data());
    }
    steps_.push_back(std::move(step));
}

api::tensor runner_t::tensor_for(size_t id) const {
    const storage_t &found = storage(id);
    const api::logical_tensor description(found.description());
    if (contains(scalar_ids_, id))
        return api::tensor::make_scalar_tensor(description, found.data());
    return {description, engine_, found.data()};
}

void runner_t::submit() {
    if (steps_.empty()) compile();
    for (step_t &step : steps_)
        submit(step);
}

void runner_t::submit(step_t &step) {
    // A host scalar takes its value when it is made.
    for (size_t i = 0; i < step.inputs.size() && !scalar_ids_.empty(); ++i)
        if (contains(scalar_ids_, step.input_ids[i]))
            step.inputs[i] = tensor_for(step.input_ids[i]);
    step.compiled.execute(stream_, step.inputs, step.outputs, step.scratchpad);
}

void runner_t::run_step(size_t step) {
    submit(steps_.at(step));
    stream_.wait();
}

void runner_t::run() {
    submit();
    stream_.wait();
}

int64_t runner_t::bytes_in(const std::vector<size_t> &ids) const {
    int64_t bytes = 0;
    for (const size_t id : std::set(ids.begin(), ids.end()))
        bytes += bytes_of(storage(id).description().data_type,
                          product(dims_of(storage(id).description())));
    return bytes;
}

int64_t runner_t::outer_bytes() const {
    return bytes_in(input_ids_) + bytes_in(result_ids_);
}

int64_t runner_t::step_bytes(size_t step) const {
    return bytes_in(steps_.at(step).input_ids) + bytes_in(steps_.at(step).output_ids);
}

} // namespace graft::harness
