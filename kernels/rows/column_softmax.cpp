#include "kernels/rows/column_softmax.hpp"

#include "kernels/simd/block_ops.hpp"
#include "kernels/simd/convert.hpp"

namespace graft {
namespace {

/// A strip is some columns with all their rows. It is brought into scratch, and all three passes
/// run there.
class column_softmax_kernel_t final : public kernel_base_t {
public:
    column_softmax_kernel_t(const tensor_t &source, const tensor_t &result, int64_t axis,
                            bool is_log)
        : source_(source, axis), result_(result, axis), rows_(source.dims[axis]),
          softmax_(simd::column_softmax(is_log)) {}

    const char *name() const override { return "column_softmax"; }

private:
    struct side_t {
        side_t(const tensor_t &whole, int64_t axis)
            : tensor(whole), row_stride(whole.strides[axis]), corners(whole.sliced(axis)),
              converter(simd::converter_for(whole.type)) {}

        tensor_t tensor;
        int64_t row_stride;
        int64_t col_stride = 0;
        tensor_t corners; ///< Of the columns, and once those are cut, of the strips.
        simd::converter_t converter;
    };

    /// Also the lanes of the widest vector.
    static constexpr int64_t line = cache_line / sizeof(float);

    refusal_t compile_impl(const context_t &context) override {
        if (rows_ * line > context.machine.l2_block_floats()) return "its axis is too long";
        if (source_.corners.size() < line) return "too few elements stay";
        will_read(source_.tensor);
        will_write(result_.tensor);
        cut_strips(context.machine);

        constexpr double cycles_per_element = 2;
        const double cycles = cycles_per_element * static_cast<double>(source_.tensor.size());
        const int workers = workers_for(cycles, context.machine.cores);
        task_strips_ = ceil_div(product(strips_), tasks_for(workers));
        split_ =
            will_run(name(), loop_t::of_items(product(strips_), task_strips_, cycles, workers));
        block_ = reserve_private(bytes_of(dnnl_f32, rows_ * block_stride_), workers);
        return nullptr;
    }

    void cut_strips(const machine_t &machine) {
        const dims_t order = source_.corners.memory_order();
        strips_ = permuted(source_.corners.dims, order);
        for (side_t *side : {&source_, &result_})
            side->corners = side->corners.transposed(order);
        merge_axes(strips_, std::array{&source_.corners.strides, &result_.corners.strides});
        // The columns are the fastest axis, unless it would leave half the lanes empty, or a strip
        // so small that its passes wait for each other.
        const bool is_short = strips_.back() < line / 2 || rows_ * strips_.back() < 8 * line;
        col_axis_ =
            (is_short ? std::ranges::max_element(strips_) : strips_.end() - 1) - strips_.begin();
        cols_ = strips_[col_axis_];

        // It takes half of L1. With many rows it is still a few lines wide, as far as L2 allows.
        const int64_t wide = std::min(4 * line, machine.l2_block_floats() / rows_);
        strip_cols_ = even_block(cols_, std::max(machine.l1_floats() / 2 / rows_, wide), line);
        // An odd number of lines keeps a column in different sets.
        block_stride_ = (strip_cols_ / line | 1) * line;
        strips_[col_axis_] = ceil_div(cols_, strip_cols_);
        for (side_t *side : {&source_, &result_}) {
            side->col_stride = side->corners.strides[col_axis_];
            side->corners.strides[col_axis_] *= strip_cols_;
        }
    }

    void execute_impl(const call_t &call) const override {
        call.parallel_for(split_, [this](const frame_t &frame, int64_t task, int worker) {
            auto *block = block_.in<float>(frame.scratch, worker);
            // The lanes past the last column are computed too, and denormals there would be slow.
            std::fill_n(block, rows_ * block_stride_, 0.0F);
            const range_t strips = range_t::block(task, task_strips_, product(strips_));
            for (int64_t strip = strips.begin; strip < strips.end(); ++strip)
                run_strip(frame, strip, block);
        });
    }

    void run_strip(const frame_t &frame, int64_t strip, float *block) const {
        const int64_t number = strip / dense_strides(strips_)[col_axis_] % strips_[col_axis_];
        const int64_t cols = range_t::block(number, strip_cols_, cols_).size;
        const auto transfer_of = [&](const side_t &side) {
            const int64_t corner = offset_of(strip, strips_, side.corners.strides);
            return simd::transfer_t{.data =
                                        frame.at(side.tensor) + bytes_of(side.tensor.type, corner),
                                    .row_stride = side.row_stride,
                                    .col_stride = side.col_stride,
                                    .floats = block,
                                    .floats_stride = block_stride_,
                                    .rows = rows_,
                                    .cols = cols};
        };
        source_.converter.load(transfer_of(source_));
        softmax_(block, block_stride_, rows_, cols);
        result_.converter.store(transfer_of(result_));
    }

    side_t source_;
    side_t result_;
    int64_t rows_;
    simd::column_softmax_t softmax_;
    dims_t strips_; ///< How many there are along each axis that stays.
    int64_t col_axis_ = 0;
    int64_t cols_ = 0;
    int64_t strip_cols_ = 0;
    int64_t block_stride_ = 0;
    int64_t task_strips_ = 0;
    split_t split_;
    private_scratch_t block_;
};

} // namespace

refusal_t emit_column_softmax(const context_t &context, kernel_list_t &kernels, int node,
                              int64_t axis) {
    return emit<column_softmax_kernel_t>(context, kernels, context.input(node, 0),
                                         context.output(node), axis,
                                         context.op(node).kind == kind_t::LogSoftmax);
}

} // namespace graft
