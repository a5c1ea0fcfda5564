// Runs a whole graph. It uses nothing but oneDNN's partition API, and needs C++17.
#pragma once

#include <cstddef>
#include <cstring>
#include <map>
#include <memory>
#include <new>
#include <stdexcept>
#include <string>
#include <vector>

#include <algorithm>
#include <oneapi/dnnl/dnnl_graph.hpp>

#include "graft/detail/arena.hpp"

namespace graft {

/// Partitions a graph, compiles it for the shapes of its inputs, and keeps the tensors between the
/// partitions in one block of memory. One thread may use a runner at a time.
///
/// Mistakes in its use throw std::invalid_argument, and oneDNN's failures dnnl::error.
class runner {
public:
    using logical_tensor = dnnl::graph::logical_tensor;
    using dims = logical_tensor::dims;
    /// The address of each input and output, by tensor id. That of a host scalar is its value's.
    using buffers = std::map<size_t, void *>;

    /// Finalizes the graph. Runs use a stream of the calling thread's own, which is made once.
    explicit runner(dnnl::graph::graph &graph) : runner(graph, dnnl::stream()) {}

    /// Runs use this stream, on a CPU engine that has to outlive the runner.
    runner(dnnl::graph::graph &graph, dnnl::stream stream)
        : stream_(std::move(stream)), engine_(stream_ ? stream_.get_engine() : own_engine()) {
        if (engine_.get_kind() != dnnl::engine::kind::cpu) refuse("the stream is not a CPU's");
        graph.finalize();
        for (const dnnl::graph::partition &partition : graph.get_partitions())
            add(partition);
        for (auto &[id, each] : tensors_) {
            const bool is_never_read = !each.is_input && each.life.last == each.life.first;
            if (is_never_read) each.is_output = true;
            if (each.is_input) inputs_.push_back(id);
            if (each.is_output) outputs_.push_back(id);
        }
    }

    /// In ascending order.
    const std::vector<size_t> &inputs() const { return inputs_; }
    /// The tensors that no op reads, or an End does.
    const std::vector<size_t> &outputs() const { return outputs_; }

    /// Replaces the shape that the graph declares for an input. Without strides it is row-major.
    /// The graph should then leave the shapes of the tensors after it unknown.
    void set_shape(size_t id, const dims &shape, const dims &strides = {}) {
        tensor &input = find(id);
        if (!input.is_input) refuse("tensor " + std::to_string(id) + " is no input");
        if (!strides.empty() && strides.size() != shape.size())
            refuse("the strides of tensor " + std::to_string(id) + " do not match its shape");
        const logical_tensor &was = input.declared;
        const logical_tensor now =
            strides.empty()
                ? logical_tensor(id, was.get_data_type(), shape, layout::strided,
                                 was.get_property_type())
                : logical_tensor(id, was.get_data_type(), shape, strides, was.get_property_type());
        if (redescribe(input, now)) is_compiled_ = false;
    }

    /// An input or an output, with the shape and strides that the next run has.
    logical_tensor describe(size_t id) {
        compile();
        return find(id).actual;
    }

    /// The memory that the tensors between partitions take, for the present shapes.
    size_t planned_bytes() {
        compile();
        return planned_bytes_;
    }

    /// Returns when the outputs are written. No input is.
    void run(const buffers &given) {
        compile();
        for (const std::vector<size_t> *ids : {&inputs_, &outputs_}) {
            for (const size_t id : *ids) {
                const auto found = given.find(id);
                if (found == given.end())
                    refuse("there is no buffer for tensor " + std::to_string(id));
                place(tensors_.at(id), found->second);
            }
        }
        dnnl::stream &stream = stream_ ? stream_ : own_stream();
        try {
            for (const step &each : steps_)
                execute(each, stream);
        } catch (...) {
            stream.wait();
            throw;
        }
        stream.wait();
    }

private:
    using layout = logical_tensor::layout_type;
    static constexpr size_t alignment = 64;

    struct tensor {
        logical_tensor declared; ///< As the graph has it.
        logical_tensor actual;   ///< As the next run has it.
        bool is_input = false;
        bool is_output = false;
        bool has_changed = true; ///< Since the last compile that succeeded.
        detail::lifetime life;   ///< Of the tensor itself.
        detail::lifetime room;   ///< Of its memory, if it is the first there.
        tensor *home = nullptr;  ///< The first tensor in its memory, if that is the runner's.
        dnnl::graph::tensor handle;
    };

    struct step {
        dnnl::graph::partition partition;
        std::vector<tensor *> inputs;
        std::vector<tensor *> outputs;
        dnnl::graph::compiled_partition compiled;
        bool is_as_declared = false; ///< It was compiled for the graph inputs as declared.
    };

    struct aligned_delete {
        void operator()(std::byte *block) const {
            ::operator delete(block, std::align_val_t{alignment});
        }
    };

    /// dnnl::error only points to its message.
    class explained_error : public dnnl::error {
    public:
        explained_error(dnnl_status_t code, const std::string &cause)
            : dnnl::error(code, ""), cause_(std::make_shared<const std::string>(cause)) {
            message = cause_->c_str();
        }

    private:
        std::shared_ptr<const std::string> cause_;
    };

    [[noreturn]] static void refuse(const std::string &cause) {
        throw std::invalid_argument("graft::runner: " + cause);
    }

    static const dnnl::engine &own_engine() {
        static const auto *const engine = new dnnl::engine(dnnl::engine::kind::cpu, 0);
        return *engine;
    }

    static dnnl::stream &own_stream() {
        thread_local dnnl::stream stream(own_engine());
        return stream;
    }

    /// The C++ class has no way to ask for a rank that may be unknown, and is just the C struct.
    static dnnl_graph_logical_tensor_t fields_of(const logical_tensor &port) {
        dnnl_graph_logical_tensor_t fields;
        static_assert(sizeof(fields) == sizeof(port));
        std::memcpy(&fields, &port, sizeof(fields));
        return fields;
    }

    static bool all_known(const dnnl_dims_t &values, int rank) {
        return rank >= 0 && std::count(values, values + rank, DNNL_GRAPH_UNKNOWN_DIM) == 0;
    }

    static bool are_same(const logical_tensor &first, const logical_tensor &second) {
        return fields_of(first).ndims == fields_of(second).ndims && first.is_equal(second);
    }

    static bool is_complete(const logical_tensor &port) {
        const dnnl_graph_logical_tensor_t fields = fields_of(port);
        return all_known(fields.dims, fields.ndims) && port.get_layout_type() == layout::strided &&
               all_known(fields.layout.strides, fields.ndims);
    }

    static std::string shape_text(const logical_tensor &port) {
        const dnnl_graph_logical_tensor_t fields = fields_of(port);
        std::string result;
        for (int axis = 0; axis < fields.ndims; ++axis) {
            const int64_t dim = fields.dims[axis];
            result += axis == 0 ? "" : ",";
            result += dim == DNNL_GRAPH_UNKNOWN_DIM ? "?" : std::to_string(dim);
        }
        return fields.ndims < 0 ? "unknown" : "[" + result + "]";
    }

    /// What the step was to read, and which of the graph's inputs are not as it declares them.
    std::string describe_failure(const step &each) const {
        std::string cause = "graft::runner: op " +
                            std::to_string(each.partition.get_ops().front()) +
                            " does not compile for";
        for (const tensor *read : each.inputs)
            cause += " tensor " + std::to_string(read->actual.get_id()) + " of shape " +
                     shape_text(read->actual) + (read == each.inputs.back() ? "" : ",");
        for (const size_t id : inputs_) {
            const std::string given = shape_text(tensors_.at(id).actual);
            const std::string declared = shape_text(tensors_.at(id).declared);
            if (given == declared) continue;
            cause += "; input " + std::to_string(id) + " was given as " + given;
            cause += " and is declared as " + declared;
        }
        return cause;
    }

    tensor &find(size_t id) {
        const auto found = tensors_.find(id);
        if (found == tensors_.end() || (!found->second.is_input && !found->second.is_output))
            refuse("the graph has no input or output " + std::to_string(id));
        return found->second;
    }

    /// Returns whether that is a change.
    static bool redescribe(tensor &each, const logical_tensor &now) {
        if (are_same(now, each.actual)) return false;
        each.actual = now;
        each.handle = {};
        each.has_changed = true;
        return true;
    }

    void place(tensor &each, void *address) const {
        if (each.declared.get_property_type() == logical_tensor::property_type::host_scalar)
            each.handle = dnnl::graph::tensor::make_scalar_tensor(each.actual, address);
        else if (each.handle)
            each.handle.set_data_handle(address);
        else
            each.handle = {each.actual, engine_, address};
    }

    /// Through the C function, which needs no list to be allocated.
    void execute(const step &each, const dnnl::stream &stream) {
        arguments_.clear();
        for (const std::vector<tensor *> *list : {&each.inputs, &each.outputs})
            for (const tensor *port : *list)
                arguments_.push_back(port->handle.get());
        dnnl::error::wrap_c_api(dnnl_graph_compiled_partition_execute(
                                    each.compiled.get(), stream.get(), each.inputs.size(),
                                    arguments_.data(), each.outputs.size(),
                                    arguments_.data() + each.inputs.size()),
                                "could not execute a partition");
    }

    void add(const dnnl::graph::partition &partition) {
        const std::vector<logical_tensor> reads = partition.get_input_ports();
        const std::vector<logical_tensor> writes = partition.get_output_ports();
        if (!partition.is_supported() && !writes.empty())
            refuse("no backend runs op " + std::to_string(partition.get_ops().front()) +
                   "; GRAFT_VERBOSE=1 says why");
        if (!partition.is_supported()) {
            // An op without results, such as an End, only marks what it reads as an output.
            for (const logical_tensor &port : reads) {
                const auto found = tensors_.find(port.get_id());
                if (found != tensors_.end() && !found->second.is_input)
                    found->second.is_output = true;
            }
            return;
        }
        const int index = static_cast<int>(steps_.size());
        step added{partition, {}, {}, {}};
        for (const logical_tensor &port : reads) {
            const auto [entry, is_new] = tensors_.try_emplace(port.get_id());
            tensor &read = entry->second;
            read.life.last = index;
            added.inputs.push_back(&read);
            if (!is_new) continue;
            read.is_input = true;
            read.declared = port;
            read.actual = port;
            // An input that has a shape but no strides is taken to be row-major.
            const dnnl_graph_logical_tensor_t fields = fields_of(port);
            if (all_known(fields.dims, fields.ndims) && !is_complete(port)) {
                set_shape(port.get_id(), port.get_dims());
                read.declared = read.actual;
            }
        }
        for (const logical_tensor &port : writes) {
            tensor &written = tensors_[port.get_id()];
            written.declared = port;
            written.actual = port;
            written.life.first = index;
            written.life.last = index;
            added.outputs.push_back(&written);
        }
        steps_.push_back(std::move(added));
    }

    void compile() {
        if (is_compiled_) return;
        bool is_as_declared = true;
        for (const size_t id : inputs_) {
            const tensor &input = tensors_.at(id);
            if (!is_complete(input.actual))
                refuse("input " + std::to_string(id) + " has an unknown shape; call set_shape");
            is_as_declared = is_as_declared && are_same(input.actual, input.declared);
        }
        std::vector<detail::lifetime *> rooms;
        for (step &each : steps_) {
            compile(each, is_as_declared);
            assign_rooms(each, rooms);
        }
        planned_bytes_ = static_cast<size_t>(detail::lay_out(std::move(rooms)));
        if (planned_bytes_ > capacity_ || !block_) {
            block_.reset();
            block_.reset(static_cast<std::byte *>(
                ::operator new(planned_bytes_, std::align_val_t{alignment})));
            capacity_ = planned_bytes_;
        }
        for (auto &[id, each] : tensors_) {
            if (each.home != nullptr) place(each, block_.get() + each.home->room.offset);
            each.has_changed = false;
        }
        is_compiled_ = true;
    }

    /// An output keeps the strides that it declares for as long as the inputs keep their shapes.
    void compile(step &each, bool is_as_declared) {
        const auto has_changed = [](const tensor *read) { return read->has_changed; };
        if (each.compiled && each.is_as_declared == is_as_declared &&
            std::none_of(each.inputs.begin(), each.inputs.end(), has_changed))
            return;
        std::vector<logical_tensor> reads;
        std::vector<logical_tensor> writes;
        reads.reserve(each.inputs.size());
        for (const tensor *read : each.inputs)
            reads.push_back(read->actual);
        for (const tensor *written : each.outputs) {
            const logical_tensor &declared = written->declared;
            if (written->is_output && is_as_declared && is_complete(declared))
                writes.push_back(declared);
            else
                writes.emplace_back(declared.get_id(), declared.get_data_type(),
                                    DNNL_GRAPH_UNKNOWN_NDIMS,
                                    written->is_output ? layout::strided : layout::any,
                                    declared.get_property_type());
        }
        try {
            each.compiled = each.partition.compile(reads, writes, engine_);
        } catch (const dnnl::error &error) {
            throw explained_error(error.status, describe_failure(each));
        }
        each.is_as_declared = is_as_declared;
        for (tensor *written : each.outputs)
            redescribe(*written, each.compiled.query_logical_tensor(written->declared.get_id()));
    }

    /// A result takes the place of an input that the step may overwrite and nobody needs later.
    void assign_rooms(const step &each, std::vector<detail::lifetime *> &rooms) {
        const auto pairs = each.compiled.get_inplace_ports();
        for (tensor *output : each.outputs) {
            tensor &written = *output;
            const size_t id = written.declared.get_id();
            if (written.is_output) continue;
            written.home = &written;
            written.room = written.life;
            for (const auto &[from, to] : pairs) {
                tensor *home = tensors_.at(from).home;
                if (to == id && home != nullptr && home->room.last == written.life.first)
                    written.home = home;
            }
            if (written.home == &written) rooms.push_back(&written.room);
            detail::lifetime &room = written.home->room;
            room.last = written.life.last;
            const size_t bytes = written.actual.get_mem_size();
            const size_t aligned_bytes = (bytes + alignment - 1) / alignment * alignment;
            room.bytes = std::max(room.bytes, static_cast<int64_t>(aligned_bytes));
        }
    }

    dnnl::stream stream_;
    dnnl::engine engine_;
    std::map<size_t, tensor> tensors_;
    std::vector<size_t> inputs_;
    std::vector<size_t> outputs_;
    std::vector<step> steps_;
    std::vector<const_dnnl_graph_tensor_t> arguments_;
    bool is_compiled_ = false;
    size_t planned_bytes_ = 0;
    size_t capacity_ = 0; ///< The bytes of `block_`, which never shrinks.
    std::unique_ptr<std::byte, aligned_delete> block_;
};

} // namespace graft
