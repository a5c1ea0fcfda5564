#include "kernels/indexing/slice_update_kernel.hpp"

#include <cstring>

#include "graph/shapes.hpp"
#include "kernels/indexing/indices.hpp"
#include "kernels/indexing/strided_walk.hpp"
#include "kernels/rows/rows_kernel.hpp"

namespace graft {
namespace {

struct slice_update_t {
    tensor_t source;
    tensor_t update;
    tensor_t start;
    tensor_t result;
    int64_t axis;
};

/// Copies the source unless the result is in its place, and then writes the update over a slice.
class slice_update_kernel_t final : public kernel_base_t {
public:
    explicit slice_update_kernel_t(const slice_update_t &problem)
        : source_(problem.source), update_(problem.update), start_(problem.start),
          result_(problem.result), axis_(problem.axis) {}

    const char *name() const override { return "slice_update"; }

private:
    enum tensor_number_t : uint8_t { result, update };

    refusal_t compile_impl(const context_t &context) override {
        if (const refusal_t refusal = emit_copy(context, copies_, source_, result_)) return refusal;
        for (const auto &copy : copies_)
            will_host(*copy);
        will_read(source_);
        will_read(update_);
        will_read(start_);
        will_write(result_);

        if (update_.empty()) return nullptr;
        walk_ = strided_walk_t(update_.dims, {result_.strides, update_.strides});
        split_ =
            will_run(name(), walk_.share_out(cycles_to_copy(result_.type), context.machine.cores));
        return nullptr;
    }

    inplace_pairs_t prepare_inplace_pairs_impl() const override {
        if (source_.offset != 0 || result_.offset != 0 || !source_.same_layout(result_)) return {};
        return unshared({{source_.buffer, result_.buffer}});
    }

    void execute_impl(const call_t &call) const override {
        // A queued step has nobody to tell, so there a bad start leaves the source as it is.
        if (!call.asynchronous()) {
            const int64_t start = start_in(call.frame());
            require(fits(start), "SliceUpdate has the start ", start, " for ", update_.dims[axis_],
                    " elements on an axis of length ", result_.dims[axis_]);
        }
        if (call.frame().at(source_) != call.frame().at(result_))
            for (const auto &copy : copies_)
                copy->execute(call);
        if (update_.empty()) return;
        call.parallel_for(split_, [this](const frame_t &frame, int64_t task, int) {
            if (const int64_t start = start_in(frame); fits(start)) write(frame, start, task);
        });
    }

    int64_t start_in(const frame_t &frame) const { return index_at(frame, start_, 0); }

    bool fits(int64_t start) const {
        return start >= 0 && start <= result_.dims[axis_] - update_.dims[axis_];
    }

    void write(const frame_t &frame, int64_t start, int64_t task) const {
        const int64_t size = bytes_of(result_.type, 1);
        std::byte *const to = frame.at(result_) + start * result_.strides[axis_] * size;
        const std::byte *const from = frame.at(update_);
        walk_.for_each_run(task, INT64_MAX, [&](const auto &runs, int64_t count) {
            const bool is_one_piece = runs[result].stride == 1 && runs[update].stride == 1;
            const int64_t piece = is_one_piece ? count : 1;
            for (int64_t i = 0; i < count; i += piece)
                std::memcpy(to + runs[result].at(i) * size, from + runs[update].at(i) * size,
                            piece * size);
        });
    }

    tensor_t source_;
    tensor_t update_;
    tensor_t start_;
    tensor_t result_;
    int64_t axis_;
    kernel_list_t copies_; ///< Of the source into the result.
    strided_walk_t walk_;  ///< Through the update.
    split_t split_;
};

} // namespace

refusal_t lower_slice_update(context_t &context, const match_t &match, kernel_list_t &kernels) {
    const int node = match.nodes[0];
    const op_t &op = context.op(node);
    const tensor_t &source = context.input(node, 0);
    const slice_update_t problem{
        .source = source,
        .update = context.input(node, 1),
        .start = context.input(node, 2),
        .result = context.output(node),
        .axis = resolve_axis(op, op.get<int64_t>(attr_t::axis), source.rank())};
    if (problem.update.type != source.type) return "the update has another type than the source";
    if (problem.start.type != dnnl_s32 && problem.start.type != dnnl_s64)
        return "the start is neither s32 nor s64";
    return emit<slice_update_kernel_t>(context, kernels, problem);
}

} // namespace graft
