#include "kernels/indexing/gather_kernel.hpp"

#include <cstring>

#include "graph/shapes.hpp"
#include "kernels/indexing/indices.hpp"
#include "kernels/indexing/strided_walk.hpp"

namespace graft {
namespace {

struct gather_t {
    tensor_t source;
    tensor_t indices;
    tensor_t result;
    int64_t axis;
    bool is_signed = false; ///< A negative index counts from the end, and is no error.
};

/// Walks the result. Along the axes of the indices the source stands still, and each index moves it
/// along the gathered axis.
class gather_kernel_t final : public kernel_base_t {
public:
    explicit gather_kernel_t(const gather_t &problem)
        : source_(problem.source),
          indices_(problem.indices, source_.dims[problem.axis], problem.is_signed),
          result_(problem.result), axis_(problem.axis) {}

    const char *name() const override { return "gather"; }

private:
    enum tensor_number_t : uint8_t { result, source, indices };

    refusal_t compile_impl(const context_t &context) override {
        const tensor_t &list = indices_.tensor();
        will_read(source_);
        will_read(list);
        will_write(result_);

        dims_t source_strides = source_.sliced(axis_).strides;
        source_strides.insert(source_strides.begin() + axis_, list.dims.size(), 0);
        dims_t index_strides(source_.dims.size() - 1, 0);
        index_strides.insert(index_strides.begin() + axis_, list.strides.begin(),
                             list.strides.end());
        walk_ = strided_walk_t(result_.dims, {result_.strides, source_strides, index_strides});

        split_ =
            will_run(name(), walk_.share_out(cycles_to_copy(result_.type), context.machine.cores));
        return nullptr;
    }

    void execute_impl(const call_t &call) const override {
        // A queued step has nobody to tell, so there a bad index yields zeros.
        if (!call.asynchronous()) indices_.check(call.frame());
        call.parallel_for(split_, [this](const frame_t &frame, int64_t task, int) {
            walk_.for_each_run(task, INT64_MAX,
                               [&](const auto &runs, int64_t count) { copy(frame, runs, count); });
        });
    }

    void copy(const frame_t &frame, const strided_walk_t::runs_t &runs, int64_t count) const {
        const int64_t size = bytes_of(result_.type, 1);
        // The row of an embedding goes in one piece, and anything else an element at a time.
        if (runs[indices].stride == 0 && runs[source].stride == 1 && runs[result].stride == 1)
            return copy_pieces(frame, runs, 1, count * size);
        // For the usual size, the compiler makes each copy one move.
        if (size == sizeof(float)) return copy_pieces(frame, runs, count, sizeof(float));
        copy_pieces(frame, runs, count, size);
    }

    [[gnu::always_inline]] void copy_pieces(const frame_t &frame, strided_walk_t::runs_t runs,
                                            int64_t pieces, int64_t piece_bytes) const {
        const int64_t size = bytes_of(result_.type, 1);
        const int64_t axis_stride = source_.strides[axis_];
        const std::byte *from = frame.at(source_);
        std::byte *to = frame.at(result_);
        const index_list_t::reader_t list = indices_.in(frame);
        for (int64_t i = 0; i < pieces; ++i) {
            std::byte *piece = to + runs[result].at(i) * size;
            if (const std::optional<int64_t> position = list.position_at(runs[indices].at(i)))
                std::memcpy(piece, from + (runs[source].at(i) + *position * axis_stride) * size,
                            piece_bytes);
            else
                std::memset(piece, 0, piece_bytes);
        }
    }

    tensor_t source_;
    index_list_t indices_;
    tensor_t result_;
    int64_t axis_;
    strided_walk_t walk_;
    split_t split_;
};

} // namespace

refusal_t lower_gather(context_t &context, const match_t &match, kernel_list_t &kernels) {
    const int node = match.nodes[0];
    const op_t &op = context.op(node);
    const tensor_t &source = context.input(node, 0);
    return emit<gather_kernel_t>(
        context, kernels,
        gather_t{.source = source,
                 .indices = context.input(node, 1),
                 .result = context.output(node),
                 .axis = resolve_axis(op, op.get<int64_t>(attr_t::axis), source.rank()),
                 .is_signed = op.get<std::string>(attr_t::mode) == "signed"});
}

} // namespace graft
