#include "kernels/rows/few_rows_reduction.hpp"

#include "kernels/rows/program_builder.hpp"

namespace graft {
namespace {

/// A tile of results is some columns of one matrix, or all those of several.
class few_rows_kernel_t final : public kernel_base_t {
public:
    /// The source is [outer axes..., rows, columns].
    few_rows_kernel_t(const simd::reducer_t &reducer, tensor_t source, tensor_t result)
        : reducer_(reducer), source_(std::move(source)), result_(std::move(result)),
          converter_(simd::converter_for(source_.type)) {}

    const char *name() const override { return "column_reduction"; }

private:
    refusal_t compile_impl(const context_t &context) override {
        if (const refusal_t refusal =
                build_tile_store(store_, result_, identity_order(result_.rank()), context.machine))
            return refusal;
        will_read(source_);
        will_write(result_);
        outer_ = source_.batches();
        merge_axes(outer_.dims, std::array{&outer_.strides});
        if (outer_.rank() == 0) outer_ = outer_.unsqueezed(0);

        // Its results take an eighth of L1, or its staged rows half of it.
        const int64_t l1_floats = context.machine.l1_floats();
        const int64_t most = is_direct() ? l1_floats / 8 : l1_floats / 2 / source_.dim(-2);
        const int64_t cols = source_.dim(-1);
        constexpr int64_t line = cache_line / sizeof(float);
        tile_cols_ = std::min(cols, even_block(cols, most, 2 * line));
        tile_matrices_ = is_direct() ? std::clamp<int64_t>(most / cols, 1, outer_.dim(-1)) : 1;
        tiles_ = outer_.size() / outer_.dim(-1) * ceil_div(outer_.dim(-1), tile_matrices_) *
                 ceil_div(cols, tile_cols_);

        constexpr double cycles_per_element = 0.3;
        const double cycles = cycles_per_element * static_cast<double>(source_.size());
        const int workers = workers_for(cycles, context.machine.cores);
        task_tiles_ = ceil_div(tiles_, tasks_for(workers));
        split_ = will_run(name(), loop_t::of_items(tiles_, task_tiles_, cycles, workers));
        results_ = reserve_private(bytes_of(dnnl_f32, tile_matrices_ * tile_cols_ + line), workers);
        if (!is_direct())
            staged_ = reserve_private(bytes_of(dnnl_f32, source_.dim(-2) * tile_cols_), workers);
        store_scratch_ = reserve_private(store_.scratch_bytes(), workers);
        return nullptr;
    }

    bool is_direct() const { return source_.stride(-1) == 1 && source_.type != dnnl_f16; }

    void execute_impl(const call_t &call) const override {
        call.parallel_for(split_, [this](const frame_t &frame, int64_t task, int worker) {
            const range_t tiles = range_t::block(task, task_tiles_, tiles_);
            for (int64_t tile = tiles.begin; tile < tiles.end(); ++tile)
                reduce(frame, tile, worker);
        });
    }

    void reduce(const frame_t &frame, int64_t tile, int worker) const {
        const auto [band, strip] = std::div(tile, ceil_div(source_.dim(-1), tile_cols_));
        const range_t cols = range_t::block(strip, tile_cols_, source_.dim(-1));
        // Matrices are evenly spaced along the last of the outer axes.
        const auto [run, block] = std::div(band, ceil_div(outer_.dim(-1), tile_matrices_));
        range_t matrices = range_t::block(block, tile_matrices_, outer_.dim(-1));
        matrices.begin += run * outer_.dim(-1);

        const int64_t corner = offset_of(matrices.begin, outer_.dims, outer_.strides) +
                               cols.begin * source_.stride(-1);
        std::byte *data = frame.at(source_) + bytes_of(source_.type, corner);
        simd::few_rows_t job{.data = data,
                             .is_bf16 = is_direct() && source_.type == dnnl_bf16,
                             .matrices = matrices.size,
                             .matrix_stride = outer_.stride(-1),
                             .rows = source_.dim(-2),
                             .row_stride = source_.stride(-2),
                             .cols = cols.size,
                             .results = results_.in<float>(frame.scratch, worker)};
        if (!is_direct()) {
            auto *staged = staged_.in<float>(frame.scratch, worker);
            converter_.load({.data = data,
                             .row_stride = job.row_stride,
                             .col_stride = source_.stride(-1),
                             .floats = staged,
                             .floats_stride = cols.size,
                             .rows = job.rows,
                             .cols = cols.size});
            job.data = staged;
            job.row_stride = cols.size;
        }
        reducer_.reduce_few_rows(job);
        store_.run(frame, store_scratch_.in(frame.scratch, worker), matrices, cols,
                   std::array{tile_t{job.results, cols.size}});
    }

    const simd::reducer_t &reducer_;
    tensor_t source_;
    tensor_t result_;
    tensor_t outer_; ///< Where each matrix begins.
    simd::converter_t converter_;
    row_program_t store_;
    int64_t tile_cols_ = 0;
    int64_t tile_matrices_ = 0;
    int64_t tiles_ = 0;
    int64_t task_tiles_ = 0;
    split_t split_;
    private_scratch_t results_;
    private_scratch_t staged_; ///< The rows of a tile, unless they are read where they lie.
    private_scratch_t store_scratch_;
};

} // namespace

refusal_t emit_few_rows_reduction(const context_t &context, kernel_list_t &kernels,
                                  const simd::reducer_t &reducer, const tensor_t &source,
                                  const tensor_t &result) {
    const int64_t rows = source.size() / result.size();
    dims_t shape = result.dims;
    shape.insert(shape.end() - 1, rows);
    const std::optional<tensor_t> matrices = source.reshaped(shape);
    if (!matrices || rows > simd::few_rows_t::max_rows || reducer.reduce_few_rows == nullptr)
        return "it needs totals in f64";
    return emit<few_rows_kernel_t>(context, kernels, reducer, *matrices, result);
}

} // namespace graft
