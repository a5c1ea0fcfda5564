#include "kernels/images/interpolation_kernel.hpp"

#include "graph/op_classes.hpp"
#include "graph/window.hpp"
#include "kernels/rows/region.hpp"
#include "kernels/rows/rows_kernel.hpp"
#include "kernels/simd/resampling.hpp"

namespace graft {
namespace {

/// A position in the source. It is a fraction of integers, so that no rounding decides a tie.
struct source_position_t {
    int64_t numerator;
    int64_t denominator;
};

source_position_t position_in_source(std::string_view mode, int64_t at, int64_t inputs,
                                     int64_t outputs) {
    if (mode == "align_corners") return {at * (inputs - 1), std::max<int64_t>(outputs - 1, 1)};
    if (mode == "asymmetric") return {at * inputs, outputs};
    // (at + 1/2) * inputs / outputs - 1/2, but not before the first element.
    return {std::max<int64_t>((2 * at + 1) * inputs - outputs, 0), 2 * outputs};
}

/// For each output along one axis, and then some more like the last, as the vectors overrun.
struct resampling_t {
    std::vector<int32_t> first;
    std::vector<int32_t> second;
    std::vector<float> share_of_second;
    bool blends; ///< Otherwise the second is the first.
};

resampling_t resampling_of(const op_t &op, int64_t inputs, int64_t outputs) {
    const auto &mode = op.get<std::string>(attr_t::coordinate_transformation_mode);
    const bool is_nearest = op.get<std::string>(attr_t::mode) == "nearest";
    resampling_t resampling{.blends = !is_nearest && inputs != outputs};
    for (int64_t at = 0; at < outputs + simd::resampling_overrun; ++at) {
        const auto [numerator, denominator] =
            position_in_source(mode, std::min(at, outputs - 1), inputs, outputs);
        const int64_t below = numerator / denominator;
        const int64_t above = std::min(below + 1, inputs - 1);
        const int64_t rest = numerator % denominator;
        const bool rounds_up = is_nearest && mode != "asymmetric" && 2 * rest >= denominator;
        const int64_t first = rounds_up ? above : below;
        resampling.first.push_back(static_cast<int32_t>(first));
        resampling.second.push_back(static_cast<int32_t>(resampling.blends ? above : first));
        resampling.share_of_second.push_back(static_cast<float>(rest) /
                                             static_cast<float>(denominator));
    }
    return resampling;
}

/// A line is a row of the image, with all its channels if the source has those last, and else with
/// one. For each line of the result the source's lines around it are blended into one, and that is
/// resampled into the result, or into a tile for the epilogue.
class interpolation_kernel_t final : public kernel_base_t {
public:
    explicit interpolation_kernel_t(indices_t nodes) : nodes_(std::move(nodes)) {}

    const char *name() const override { return "interpolation"; }

private:
    /// One of those that count through the lines.
    struct axis_t {
        int64_t outputs;
        int64_t source_stride;
        std::optional<resampling_t> resampling; ///< Unless it keeps its size.

        int64_t first_offset(int64_t at) const {
            return (resampling ? resampling->first[at] : at) * source_stride;
        }
    };

    /// The part of each line that a tile has.
    struct segment_t {
        range_t outputs;
        range_t inputs;
    };

    refusal_t compile_impl(const context_t &context) override {
        const int node = nodes_[0];
        const op_t &op = context.op(node);
        const tensor_t &given = context.input(node, 0);
        const dims_t &dims = context.output(node).dims;
        dims_t order = channels_last(op, given.rank());
        const bool has_pixels = given.strides[order.back()] == 1 && dims[order.back()] > 1;
        if (!has_pixels) order = permuted(order, channels_first(given.rank()));

        will_read(given);

        // Both are [axes of the lines..., width, channels].
        const auto by_lines = [&](const tensor_t &tensor) {
            const tensor_t view = tensor.transposed(order);
            return has_pixels ? view : view.unsqueezed(view.rank());
        };
        source_ = by_lines(given);
        dims_t result = by_lines(context.output(node)).dims;
        if (nodes_.size() == 1 && writes_directly(op, by_lines(context.output(node)))) {
            will_write(context.output(node));
            result.back() = source_.dim(-1);
        } else if (const refusal_t refusal = compile_epilogue(context, order)) {
            return refusal;
        }
        for (int64_t axis = 0; axis < source_.rank() - 2; ++axis) {
            axes_.push_back({result[axis], source_.strides[axis]});
            if (source_.dims[axis] != result[axis])
                axes_.back().resampling = resampling_of(op, source_.dims[axis], result[axis]);
        }
        channels_ = result.back();
        width_ = result.end()[-2];
        lines_ = product(result) / (width_ * channels_);
        along_width_ = resampling_of(op, source_.dim(-2), width_);
        converter_ = simd::converter_for(source_.type);
        share_out(context.machine);
        return nullptr;
    }

    /// Whether the lines can go straight into the result. If elements only have to be picked,
    /// narrow ones then do so as words.
    bool writes_directly(const op_t &op, tensor_t result) {
        if (result.type != source_.type) return false;
        tensor_t source = source_;
        const std::optional<tensor_t> source_words = as_words(source, source.rank() - 1);
        const std::optional<tensor_t> result_words = as_words(result, result.rank() - 1);
        if (op.get<std::string>(attr_t::mode) == "nearest" && source_words && result_words) {
            source = *source_words;
            result = *result_words;
        }
        const int64_t line = result.dim(-2) * result.dim(-1);
        const std::optional<tensor_t> lines = result.reshaped({result.size() / line, line});
        if (bits_of(result.type) != 32 || !lines || lines->stride(1) != 1) return false;
        source_ = source;
        direct_result_ = lines;
        return true;
    }

    refusal_t compile_epilogue(const context_t &context, const dims_t &order) {
        const int value = context.graph.nodes[nodes_[0]].outputs[0];
        const dims_t &dims = context.tensors[value].dims;
        program_builder_t builder(context.machine);
        refusal_t refusal = add_followers(context, builder, value, builder.tile(0, dims),
                                          span_of(nodes_).subspan(1));
        if (!refusal) refusal = builder.build(epilogue_, dims, order);
        will_access(epilogue_.reads(), epilogue_.writes());
        return refusal;
    }

    void share_out(const machine_t &machine) {
        // A tile, and the source's part of a line, each take up to a quarter of L1.
        const int64_t most_pixels = machine.l1_floats() / 4 / channels_;
        const int64_t shrinkage = ceil_div(source_.dim(-2), width_);
        tile_pixels_ = even_block(width_, most_pixels / shrinkage);
        segments_ = ceil_div(width_, tile_pixels_);
        tile_lines_ = segments_ > 1 ? 1 : std::clamp<int64_t>(most_pixels / width_, 1, lines_);
        int64_t most_inputs = 0;
        for (int64_t segment = 0; segment < segments_; ++segment)
            most_inputs = std::max(most_inputs, segment_of(segment).inputs.size);
        line_floats_ = round_up(most_inputs * channels_, simd::resampling_overrun);

        constexpr double cycles_per_element = 0.5;
        const double cycles = (cycles_per_element + epilogue_.cycles_per_element()) *
                              static_cast<double>(lines_ * width_ * channels_);
        const int workers = workers_for(cycles, machine.cores);
        tiles_ = ceil_div(lines_, tile_lines_) * segments_;
        task_tiles_ = ceil_div(tiles_, tasks_for(workers));
        split_ = will_run(name(), loop_t::of_items(tiles_, task_tiles_, cycles, workers));
        const int64_t tile_floats = tile_lines_ * tile_pixels_ * channels_;
        tile_ = reserve_private(bytes_of(dnnl_f32, tile_floats), workers);
        lines_scratch_ =
            reserve_private(bytes_of(dnnl_f32, (std::ssize(axes_) + 1) * line_floats_), workers);
        epilogue_scratch_ = reserve_private(epilogue_.scratch_bytes(), workers);
    }

    inplace_pairs_t prepare_inplace_pairs_impl() const override {
        return unshared(epilogue_.inplace_pairs());
    }

    void execute_impl(const call_t &call) const override {
        call.parallel_for(split_, [this](const frame_t &frame, int64_t task, int worker) {
            const range_t tiles = range_t::block(task, task_tiles_, tiles_);
            for (int64_t tile = tiles.begin; tile < tiles.end(); ++tile)
                run_tile(frame, range_t::block(tile / segments_, tile_lines_, lines_),
                         segment_of(tile % segments_), worker);
        });
    }

    segment_t segment_of(int64_t index) const {
        const range_t outputs = range_t::block(index, tile_pixels_, width_);
        const int64_t first = along_width_.first[outputs.begin];
        return {outputs, {first, along_width_.second[outputs.end() - 1] + 1 - first}};
    }

    void run_tile(const frame_t &frame, range_t lines, const segment_t &segment, int worker) const {
        const auto [outputs, inputs] = segment;
        tile_t tile{tile_.in<float>(frame.scratch, worker), outputs.size * channels_};
        if (direct_result_) {
            tile.stride = direct_result_->stride(0);
            tile.data = reinterpret_cast<float *>(frame.at(*direct_result_)) +
                        lines.begin * tile.stride + outputs.begin * channels_;
        }
        auto *scratch = lines_scratch_.in<float>(frame.scratch, worker);
        const float *shares = along_width_.share_of_second.data() + outputs.begin;
        simd::line_job_t job{.origin = inputs.begin,
                             .source_pixels = inputs.size,
                             .first = along_width_.first.data() + outputs.begin,
                             .second = along_width_.second.data() + outputs.begin,
                             .share_of_second = along_width_.blends ? shares : nullptr,
                             .pixels = outputs.size,
                             .channels = channels_,
                             .grows = width_ >= source_.dim(-2),
                             .result = tile.data};

        dims_t at(axes_.size());
        for (int64_t axis = std::ssize(at) - 1, rest = lines.begin; axis >= 0; --axis)
            at[axis] = std::exchange(rest, rest / axes_[axis].outputs) % axes_[axis].outputs;
        const int64_t corner = inputs.begin * source_.stride(-2);
        for (int64_t line = 0; line < lines.size; ++line, job.result += tile.stride) {
            job.source = line_at(frame, at, 0, corner, inputs.size, scratch);
            resamplers_.resample_line(job);
            advance(at);
        }
        if (direct_result_) return;

        std::byte *workspace = epilogue_scratch_.in(frame.scratch, worker);
        if (channels_ == 1) return epilogue_.run(frame, workspace, lines, outputs, {&tile, 1});
        const range_t pixels = {lines.begin * width_ + outputs.begin, lines.size * outputs.size};
        epilogue_.run(frame, workspace, pixels, {0, channels_},
                      std::array{tile_t{tile.data, channels_}});
    }

    /// To the next line.
    void advance(dims_t &at) const {
        for (int64_t axis = std::ssize(at) - 1; axis >= 0; --axis) {
            if (++at[axis] < axes_[axis].outputs) return;
            at[axis] = 0;
        }
    }

    /// The source, from `offset` on, interpolated at `at` along the axes from `axis` on. That is a
    /// line of the source itself, or the first one of `scratch`.
    const float *line_at(const frame_t &frame, const dims_t &at, size_t axis, int64_t offset,
                         int64_t pixels, float *scratch) const {
        for (; axis < axes_.size(); ++axis) {
            const auto &[outputs, stride, resampling] = axes_[axis];
            const int64_t first = offset + axes_[axis].first_offset(at[axis]);
            if (resampling && resampling->blends) {
                const int64_t second = offset + resampling->second[at[axis]] * stride;
                const float *lower = line_at(frame, at, axis + 1, first, pixels, scratch);
                const float *upper =
                    line_at(frame, at, axis + 1, second, pixels, scratch + line_floats_);
                resamplers_.blend_lines(lower, upper, resampling->share_of_second[at[axis]],
                                        pixels * channels_, scratch);
                return scratch;
            }
            offset = first;
        }
        std::byte *data = frame.at(source_) + bytes_of(source_.type, offset);
        const int64_t pixel_stride = source_.stride(-2);
        if (bits_of(source_.type) == 32 && pixel_stride == channels_)
            return reinterpret_cast<const float *>(data);
        const bool is_plane = channels_ == 1;
        converter_.load({.data = data,
                         .row_stride = pixel_stride,
                         .col_stride = is_plane ? pixel_stride : 1,
                         .floats = scratch,
                         .floats_stride = channels_,
                         .rows = is_plane ? 1 : pixels,
                         .cols = is_plane ? pixels : channels_});
        return scratch;
    }

    indices_t nodes_; ///< The op and its epilogue.
    tensor_t source_;
    std::vector<axis_t> axes_;
    resampling_t along_width_;
    int64_t channels_ = 0; ///< Of a line.
    int64_t width_ = 0;
    int64_t lines_ = 0;
    simd::converter_t converter_{};
    simd::resamplers_t resamplers_ = simd::resamplers();
    row_program_t epilogue_;
    std::optional<tensor_t> direct_result_; ///< In its place: the result, with a row for each line.

    int64_t tile_pixels_ = 0; ///< Of one line.
    int64_t tile_lines_ = 0;
    int64_t segments_ = 0; ///< Of one line.
    int64_t tiles_ = 0;
    int64_t task_tiles_ = 0;
    int64_t line_floats_ = 0;
    split_t split_;
    private_scratch_t tile_;
    private_scratch_t lines_scratch_;
    private_scratch_t epilogue_scratch_;
};

} // namespace

refusal_t lower_interpolation(context_t &context, const match_t &match, kernel_list_t &kernels) {
    if (context.op(match.nodes[0]).kind != ops::Interpolate)
        return "an operand of the epilogue is computed before the interpolation";
    return emit<interpolation_kernel_t>(context, kernels, match.nodes);
}

} // namespace graft
