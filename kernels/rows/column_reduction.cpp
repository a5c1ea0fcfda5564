#include "kernels/rows/column_reduction.hpp"

#include "graph/op_definition.hpp"
#include "graph/shapes.hpp"
#include "kernels/rows/few_rows_reduction.hpp"
#include "kernels/rows/rows_kernel.hpp"

namespace graft {
namespace {

/// Also the lanes of the widest vector.
constexpr int64_t line_floats = cache_line / sizeof(float);

/// The source as matrices of [reduced, kept], one for each element of the other axes that stay.
struct matrices_t {
    tensor_t source; ///< [outer axes..., reduced axes..., columns]
    tensor_t result; ///< [outer axes..., columns]
    int64_t rows = 1;
    /// So many short rows of the source are taken as one, and have totals of their own at first.
    int64_t joined = 1;
};

/// The columns are the kept axis number `last`, with as many before it as are one axis with it on
/// both sides. All lists are in the order of memory.
matrices_t matrices_along(const axes_reduction_t &problem, const dims_t &kept,
                          const dims_t &reduced, int64_t last) {
    for (int64_t first = 0;; ++first) {
        dims_t order = kept;
        order.erase(order.begin() + first, order.begin() + last + 1);
        const int64_t outer_rank = std::ssize(order);
        order.insert(order.end(), reduced.begin(), reduced.end());
        const int64_t rank = std::ssize(order);
        order.insert(order.end(), kept.begin() + first, kept.begin() + last + 1);

        const tensor_t source = problem.source.transposed(order);
        dims_t shape(source.dims.begin(), source.dims.begin() + rank);
        shape.push_back(product({source.dims.begin() + rank, source.dims.end()}));
        const std::optional<tensor_t> from = source.reshaped(shape);
        shape.erase(shape.begin() + outer_rank, shape.end() - 1);
        const std::optional<tensor_t> to = problem.result.transposed(order).reshaped(shape);
        // A single axis always is.
        if (from && to) return {*from, *to, from->size() / to->size()};
    }
}

std::optional<matrices_t> matrices_of(const axes_reduction_t &problem) {
    const dims_t &dims = problem.source.dims;
    dims_t kept;
    dims_t reduced;
    bool keeps_fastest = false;
    for (const int64_t axis : problem.source.memory_order()) {
        if (dims[axis] == 1) {
            kept.insert(kept.begin(), axis);
            continue;
        }
        keeps_fastest = !contains(problem.axes, axis);
        (keeps_fastest ? kept : reduced).push_back(axis);
    }
    if (kept.empty() || reduced.empty()) return std::nullopt;

    // Fewer elements than this do not pay for the set-up of a matrix, or of a row.
    constexpr int64_t least_matrix = 256;
    constexpr int64_t least_row = 32;
    matrices_t along_fastest = matrices_along(problem, kept, reduced, std::ssize(kept) - 1);
    const int64_t rows = along_fastest.rows;
    const bool is_large = rows * along_fastest.source.dim(-1) >= least_matrix;
    if (!keeps_fastest && rows >= least_row) return std::nullopt;
    // A few rows are reduced many matrices at a time, which pays from half a vector on.
    constexpr int64_t least_cols = 4;
    const bool has_few_rows =
        keeps_fastest && reduced.size() == 1 && rows <= simd::few_rows_t::max_rows;
    if (is_large || (has_few_rows && along_fastest.source.dim(-1) >= least_cols))
        return along_fastest;
    const auto longest =
        std::ranges::max_element(kept, {}, [&](int64_t axis) { return dims[axis]; });
    matrices_t along_longest = matrices_along(problem, kept, reduced, longest - kept.begin());
    if (rows * along_longest.source.dim(-1) >= least_matrix) return along_longest;
    return keeps_fastest ? std::optional(along_fastest) : std::nullopt;
}

/// Takes as many rows for one as divide them evenly and make a few hundred columns.
void join_short_rows(matrices_t &matrices) {
    constexpr int64_t short_row = 32;
    constexpr int64_t long_row = 256;
    const int64_t cols = matrices.source.dim(-1);
    if (matrices.source.stride(-1) != 1) return;
    for (int64_t count = cols < short_row ? long_row / cols : 1; count > 1; --count) {
        dims_t shape = matrices.source.dims;
        if (shape.end()[-2] % count != 0 || matrices.rows < count * count) continue;
        shape.end()[-2] /= count;
        shape.back() *= count;
        const std::optional<tensor_t> source = matrices.source.reshaped(shape);
        if (source) matrices = {*source, matrices.result, matrices.rows / count, count};
        return;
    }
}

/// A strip is some columns of one matrix. Its totals are in f64 and stay in L1, while its rows
/// stream past. If there are too few strips, their rows are cut into parts, and a second loop
/// combines the totals of those.
class column_reduction_kernel_t final : public kernel_base_t {
public:
    column_reduction_kernel_t(matrices_t matrices, const simd::reducer_t &reducer)
        : matrices_(std::move(matrices)), reducer_(reducer), cols_(matrices_.source.dim(-1)),
          count_(matrices_.result.size() / matrices_.result.dim(-1)),
          converter_(simd::converter_for(matrices_.source.type)) {}

    const char *name() const override { return "column_reduction"; }

private:
    refusal_t compile_impl(const context_t &context) override {
        const tensor_t &source = matrices_.source;
        const tensor_t &result = matrices_.result;
        row_dims_.assign(source.dims.begin(), source.dims.end() - 1);
        row_strides_.assign(source.strides.begin(), source.strides.end() - 1);
        merge_axes(row_dims_, std::array{&row_strides_});
        if (const refusal_t refusal =
                build_tile_store(store_, result, identity_order(result.rank()), context.machine))
            return refusal;
        will_read(source);
        will_write(result);
        share_out(context.machine);

        const int workers = split_.workers;
        tile_ = reserve_private(bytes_of(dnnl_f32, tile_rows_ * strip_cols_), workers);
        program_scratch_ = reserve_private(store_.scratch_bytes(), workers);
        const int64_t totals_bytes = round_up(strip_cols_, line_floats) * int64_t{sizeof(double)};
        totals_ = reserve_shared(totals_bytes, parts_ > 1 ? split_.tasks : workers);
        return nullptr;
    }

    void share_out(const machine_t &machine) {
        constexpr double cycles_per_element = 0.3;
        const double cycles = cycles_per_element * static_cast<double>(matrices_.source.size());
        const int workers = workers_for(cycles, machine.cores);
        // The totals take a quarter of L1, and the tile half of it.
        // Columns that are transposed on the way come in whole rows, and so in fewer at a time.
        const int64_t most_cols = machine.l1_floats() / (matrices_.source.stride(-1) == 1 ? 8 : 64);
        strip_cols_ = matrices_.joined > 1
                          ? cols_
                          : std::min(cols_, even_block(cols_, most_cols, line_floats));
        tile_rows_ = machine.l1_floats() / 2 / strip_cols_;
        strips_ = count_ * ceil_div(cols_, strip_cols_);
        // A part's totals have to be combined, which only a long one makes up for.
        constexpr int64_t least_part_rows = 32;
        const int64_t wanted_parts =
            std::min(tasks_for(workers) / strips_, matrices_.rows / least_part_rows);
        part_rows_ = ceil_div(matrices_.rows, std::max<int64_t>(wanted_parts, 1));
        parts_ = ceil_div(matrices_.rows, part_rows_);
        task_strips_ = parts_ > 1 ? 1 : ceil_div(strips_, tasks_for(workers));
        split_ =
            will_run(name(), loop_t::of_items(strips_ * parts_, task_strips_, cycles, workers));
        if (parts_ > 1) finishing_ = will_run("column totals", {.split = {.tasks = strips_}});
    }

    void execute_impl(const call_t &call) const override {
        call.parallel_for(split_, [this](const frame_t &frame, int64_t task, int worker) {
            if (parts_ > 1) return absorb(frame, task / parts_, task % parts_, task, worker);
            const range_t strips = range_t::block(task, task_strips_, strips_);
            for (int64_t strip = strips.begin; strip < strips.end(); ++strip) {
                absorb(frame, strip, 0, worker, worker);
                finish(frame, strip, worker, worker);
            }
        });
        if (parts_ == 1) return;
        call.parallel_for(finishing_, [this](const frame_t &frame, int64_t strip, int worker) {
            finish(frame, strip, strip * parts_, worker);
        });
    }

    int64_t matrix_of(int64_t strip) const { return strip / (strips_ / count_); }
    range_t cols_of(int64_t strip) const {
        return range_t::block(strip % (strips_ / count_), strip_cols_, cols_);
    }

    /// Leaves the totals of one part of a strip in a slot.
    void absorb(const frame_t &frame, int64_t strip, int64_t part, int64_t slot, int worker) const {
        const range_t cols = cols_of(strip);
        const range_t rows = range_t::block(part, part_rows_, matrices_.rows);
        const tensor_t &source = matrices_.source;
        const bool is_direct = source.type == dnnl_f32 && source.stride(-1) == 1;
        auto *totals = totals_.in<double>(frame.scratch, slot);
        std::fill_n(totals, round_up(cols.size, line_floats), reducer_.identity);
        const int64_t first = matrix_of(strip) * matrices_.rows + rows.begin;
        for (int64_t row = first, count = 0; row < first + rows.size; row += count) {
            // Rows are evenly spaced as far as their last axis goes.
            count = std::min(first + rows.size - row, row_dims_.back() - row % row_dims_.back());
            const int64_t corner =
                offset_of(row, row_dims_, row_strides_) + cols.begin * source.stride(-1);
            std::byte *data = frame.at(source) + bytes_of(source.type, corner);
            tile_t block{reinterpret_cast<float *>(data), row_strides_.back()};
            if (!is_direct) {
                count = std::min(count, tile_rows_);
                block = {tile_.in<float>(frame.scratch, worker), cols.size};
                converter_.load({.data = data,
                                 .row_stride = row_strides_.back(),
                                 .col_stride = source.stride(-1),
                                 .floats = block.data,
                                 .floats_stride = block.stride,
                                 .rows = count,
                                 .cols = cols.size});
            }
            reducer_.absorb_columns(totals, block.data, block.stride, count, cols.size);
        }
    }

    /// Combines the totals of the strip's parts, from that slot on, and of its joined rows.
    void finish(const frame_t &frame, int64_t strip, int64_t slot, int worker) const {
        range_t cols = cols_of(strip);
        auto *totals = totals_.in<double>(frame.scratch, slot);
        for (int64_t part = 1; part < parts_; ++part)
            reducer_.combine(totals, totals_.in<double>(frame.scratch, slot + part), cols.size);
        cols.size /= matrices_.joined;
        for (int64_t row = 1; row < matrices_.joined; ++row)
            reducer_.combine(totals, totals + row * cols.size, cols.size);

        const tile_t tile{tile_.in<float>(frame.scratch, worker), cols.size};
        reducer_.finish(totals, tile.data, cols.size, matrices_.rows * matrices_.joined);
        store_.run(frame, program_scratch_.in(frame.scratch, worker), {matrix_of(strip), 1}, cols,
                   {&tile, 1});
    }

    matrices_t matrices_;
    const simd::reducer_t &reducer_;
    int64_t cols_;
    int64_t count_;   ///< Of the matrices.
    dims_t row_dims_; ///< They count through the rows of all matrices.
    dims_t row_strides_;
    simd::converter_t converter_;
    row_program_t store_;
    int64_t strip_cols_ = 0;
    int64_t strips_ = 0;
    int64_t task_strips_ = 0;
    int64_t tile_rows_ = 0;
    int64_t part_rows_ = 0;
    int64_t parts_ = 0;
    split_t split_;
    split_t finishing_;
    private_scratch_t tile_;
    private_scratch_t program_scratch_;
    shared_scratch_t totals_;
};

} // namespace

axes_reduction_t axes_reduction_t::of(const context_t &context, int node) {
    const op_t &op = context.op(node);
    axes_reduction_t problem{.operation = find_definition(op.kind)->function.name,
                             .source = context.input(node, 0)};
    dims_t kept = problem.source.dims;
    for (const int64_t given : op.get<integers_t>(attr_t::axes)) {
        const int64_t axis = resolve_axis(op, given, problem.source.rank());
        add_once(problem.axes, axis);
        kept[axis] = 1;
    }
    // Only axes of size one come and go, which any strides allow.
    problem.result = context.output(node).reshaped(kept).value_or(context.output(node));
    return problem;
}

refusal_t emit_column_reduction(const context_t &context, kernel_list_t &kernels,
                                const axes_reduction_t &problem) {
    const tensor_t &source = problem.source;
    if (source.empty() || source.overlaps_itself() || !is_float(source.type))
        return "its source is no plain tensor of floats";
    const bool takes_magnitudes =
        problem.operation == "reduce_l1" || problem.operation == "reduce_l2";
    if (source.dims == problem.result.dims && !takes_magnitudes)
        return emit_copy(context, kernels, source, problem.result);
    std::optional<matrices_t> matrices = matrices_of(problem);
    if (!matrices) return "it reduces a long axis that is contiguous";
    const simd::reducer_t &reducer = *simd::find_operation(problem.operation)->reducer;
    if (!emit_few_rows_reduction(context, kernels, reducer, matrices->source, matrices->result))
        return nullptr;
    join_short_rows(*matrices);
    return emit<column_reduction_kernel_t>(context, kernels, std::move(*matrices), reducer);
}

} // namespace graft
