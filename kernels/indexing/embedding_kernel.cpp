#include "kernels/indexing/embedding_kernel.hpp"

#include "graph/shapes.hpp"
#include "kernels/indexing/indices.hpp"
#include "kernels/matmul/column_reader.hpp"

namespace graft {
namespace {

struct embedding_t {
    tensor_t table; ///< As the B of a product, so that a row of the table is a column.
    std::optional<quantization_t> quantization;
    tensor_t indices;
    tensor_t result;
    bool is_signed;
};

/// It packs nothing into the cache. But a table that is handed over is kept only as the panels of
/// a product, which the head of a model with tied weights then shares.
class embedding_kernel_t final : public kernel_base_t {
public:
    explicit embedding_kernel_t(const embedding_t &problem)
        : problem_(&problem), indices_(problem.indices, problem.table.dim(-1), problem.is_signed),
          result_(problem.result), rows_(problem.result.sliced(problem.result.rank() - 1)),
          converter_(simd::converter_for(result_.type)) {}

    const char *name() const override { return "embedding"; }

private:
    refusal_t compile_impl(const context_t &context) override {
        const embedding_t &problem = *std::exchange(problem_, nullptr);
        will_read(problem.table);
        if (problem.quantization)
            problem.quantization->for_each([&](const tensor_t &tensor) { will_read(tensor); });
        will_read(problem.indices);
        will_write(result_);

        // The codes of a column are a cache line apart, and are converted one by one.
        constexpr double cycles_per_element = 4;
        const double cycles = cycles_per_element * static_cast<double>(result_.size());
        const int workers = workers_for(cycles, context.machine.cores);
        task_rows_ = ceil_div(rows_.size(), tasks_for(workers));
        split_ = will_run(name(), loop_t::of_items(rows_.size(), task_rows_, cycles, workers));

        reader_ = column_reader_t(problem.table, problem.quantization, result_.type,
                                  context.graph.settings.fpmath);
        will_pack(reader_.packer(), context.machine.cores);
        row_ = reserve_private(bytes_of(dnnl_f32, result_.dim(-1)), split_.workers);
        reader_scratch_ = reserve_private(reader_.scratch_bytes(), split_.workers);
        return nullptr;
    }

    void execute_impl(const call_t &call) const override {
        // A queued step has nobody to tell, so there a bad index yields zeros.
        if (!call.asynchronous()) indices_.check(call.frame());
        const bool fetches = call.frame().handed != nullptr && fetch_packed(call);
        call.parallel_for(split_, [this, fetches](const frame_t &frame, int64_t task, int worker) {
            const std::byte *packed =
                fetches && frame.has_packed() ? frame.packed[0]->data() : nullptr;
            const range_t rows = range_t::block(task, task_rows_, rows_.size());
            for (int64_t row = rows.begin; row < rows.end(); ++row)
                look_up(frame, packed, row, worker);
        });
    }

    void look_up(const frame_t &frame, const std::byte *packed, int64_t row, int worker) const {
        float *values = row_.in<float>(frame.scratch, worker);
        const std::optional<int64_t> position =
            indices_.in(frame).position_at(offset_of(row, rows_.dims, indices_.tensor().strides));
        if (position)
            reader_.read(frame, packed, *position, values,
                         reader_scratch_.in(frame.scratch, worker));
        else
            std::fill_n(values, result_.dim(-1), 0.0F);
        const int64_t offset = offset_of(row, rows_.dims, rows_.strides);
        converter_.store({.data = frame.at(result_) + bytes_of(result_.type, offset),
                          .col_stride = result_.stride(-1),
                          .floats = values,
                          .rows = 1,
                          .cols = result_.dim(-1)});
    }

    const embedding_t *problem_;
    index_list_t indices_;
    tensor_t result_;
    tensor_t rows_; ///< The first element of each row of the result.
    simd::converter_t converter_;
    column_reader_t reader_;
    int64_t task_rows_ = 0;
    split_t split_;
    private_scratch_t row_;
    private_scratch_t reader_scratch_;
};

} // namespace

refusal_t lower_embedding(context_t &context, const match_t &match, kernel_list_t &kernels) {
    const int node = *std::ranges::max_element(match.nodes);
    const op_t &op = context.op(node);
    const operand_origin_t origin = trace_source(context.graph, match.nodes, node);
    const tensor_t &table = context.tensors[origin.value];
    if (table.rank() != 2 || resolve_axis(op, op.get<int64_t>(attr_t::axis), 2) != 0)
        return "it does not take rows of a matrix";
    if (!table.constant || table.empty()) return "the table is no constant";
    if (!is_float(context.output(node).type)) return "the table holds no floats";
    if (context.output(node).empty()) return nullptr;

    embedding_t problem{.table = table.flipped(),
                        .indices = context.input(node, 1),
                        .result = context.output(node),
                        .is_signed = op.get<std::string>(attr_t::mode) == "signed"};
    if (origin.is_quantized()) {
        if (context.output(origin.dequantizer()).type != dnnl_f32)
            return "the table is not dequantized to f32";
        problem.quantization = quantization_of(context, origin.dequantizer());
        problem.quantization->rearrange([](const tensor_t &tensor) { return tensor.flipped(); });
    }
    return emit<embedding_kernel_t>(context, kernels, problem);
}

} // namespace graft
