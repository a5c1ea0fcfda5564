// The microkernel that multiplies codes by an A in rounded blocks.
#if defined(GRAFT_SIMD_BLOCKS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAFT_SIMD_BLOCKS_INL
#undef GRAFT_SIMD_BLOCKS_INL
#else
#define GRAFT_SIMD_BLOCKS_INL
#endif

#include "kernels/simd/codes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {

/// A step whose words of B have been split beforehand, each into two rows of its panel.
template <class Step>
struct presplit_t : Step {
    static HWY_INLINE vector_t load_part(const uint32_t *from, int64_t part) {
        return as_lanes(hn::LoadU(u32s, from + part * panel_cols));
    }
};

template <class Step>
inline constexpr int64_t rows_per_step = Step::span;
template <class Step>
inline constexpr int64_t rows_per_step<presplit_t<Step>> = Step::parts;

// Where the two floats of a block lie, in words from its end.
inline constexpr int64_t step_word = -2;
inline constexpr int64_t sum_word = -1;
inline constexpr int64_t trailer_words = 2;

/// The exact sums of one block, as f32. A and B move on to the next block.
template <class Step, int64_t Rows, int64_t Vectors>
HWY_INLINE void multiply_block(vector_t (&sums)[Rows][Vectors], strip_t<Step::span> &a,
                               const uint32_t *&b, int64_t panel_stride,
                               stream_prefetcher_t<Vectors> &streams) {
    // By lane, a block is a loop of two turns. Unrolled, GCC moves its sums from register to
    // register.
    constexpr int64_t turns = multiplies_by_lane && Step::span == 1 ? 2 : 1;
    constexpr int64_t steps = source_block_depth / Step::kr / Step::span / turns;
    constexpr int64_t step_words = Step::parts * Step::span;
    constexpr int64_t steps_per_line = ceil_div(cache_line, Step::span * panel_cols * word_bytes);
    with_sums<Step>(sums, [&](auto &running) GRAFT_LAMBDA {
#pragma GCC unroll 1
        for (int64_t left = turns; left > 0; --left) {
            if constexpr (turns > 1) conceal(left);
            GRAFT_UNROLLED(step, steps) {
                if (Rows <= codes_t::few_rows && step % steps_per_line == 0)
                    streams.step(steps_per_line * Step::span);
                outer_product<Step, true>(running, a, step * step_words, b, panel_stride,
                                          step == 0);
                b += rows_per_step<Step> * panel_cols;
            }
            a.advance(steps * step_words + (turns == 1 ? trailer_words : 0));
        }
    });
    if constexpr (turns > 1) a.advance(trailer_words);
    GRAFT_UNROLLED(i, Rows)
        GRAFT_UNROLLED(j, Vectors)
            sums[i][j] = hn::ConvertTo(f32s, Step::instruction_t::total(sums[i][j]));
}

/// What the earlier blocks of a group have gathered. No registers are left for it.
template <int64_t Rows, int64_t Vectors>
struct group_sums_t {
    vector_t products[Rows][Vectors];
    float sources[Rows]; ///< The sums of A over the whole group.

    /// For the group of so many blocks that begins here.
    template <int64_t BlockWords>
    HWY_INLINE void sum_sources(auto a, int64_t blocks) {
        vector_t sums[Rows];
        GRAFT_UNROLLED(i, Rows)
            sums[i] = a.splat_at(i, BlockWords + sum_word);
        for (int64_t block = 1; block < blocks; ++block) {
            a.advance(BlockWords);
            GRAFT_UNROLLED(i, Rows)
                sums[i] += a.splat_at(i, BlockWords + sum_word);
        }
        GRAFT_UNROLLED(i, Rows)
            sources[i] = hn::GetLane(sums[i]);
    }

    HWY_INLINE void keep(const vector_t (&sums)[Rows][Vectors]) {
        GRAFT_UNROLLED(i, Rows)
            GRAFT_UNROLLED(j, Vectors)
                products[i][j] = sums[i][j];
    }

    /// Left to itself, GCC would spill the sums of a block to keep these in registers.
    HWY_INLINE void leave_in_memory() {
        if constexpr (Rows > 1) asm("" : "+m"(*this));
    }
};

/// Takes a block's sums times its steps, and adds those of the group's earlier blocks if it has
/// any.
template <int64_t Rows, int64_t Vectors>
HWY_INLINE void apply_steps(vector_t (&sums)[Rows][Vectors], auto &a,
                            const group_sums_t<Rows, Vectors> *earlier) {
    GRAFT_UNROLLED(i, Rows) {
        const vector_t step = a.splat_at(i, step_word);
        GRAFT_UNROLLED(j, Vectors)
            sums[i][j] = earlier == nullptr ? sums[i][j] * step
                                            : hn::MulAdd(sums[i][j], step, earlier->products[i][j]);
    }
}

/// At the end of a group, its sums lose zero point * sum(a), and are added to C with its scale.
template <class Step, int64_t Rows, int64_t Vectors>
HWY_INLINE void block_tile(const product_t &job, int64_t row, tile_panels_t tile,
                           prefetcher_t &prefetcher) {
    constexpr int64_t block_words = source_block_depth / Step::kr * Step::parts + trailer_words;
    const int64_t panel_stride = tile.apart * job.panel_stride;
    const int64_t c_stride = job.c_stride;
    const uint32_t *b = static_cast<const uint32_t *>(job.b) + tile.first * job.panel_stride;
    float *const c = job.c + row * c_stride + tile.first * panel_cols;
    strip_t<Step::span> a(job, row);
    tile_parameters_t<Vectors> parameters(*job.codes, tile);
    stream_prefetcher_t<Vectors> streams(*job.codes, b, panel_stride);

    vector_t sums[Rows][Vectors];
    const auto next_block = [&]() GRAFT_LAMBDA {
        if (!prefetcher.is_idle()) prefetcher.advance();
        multiply_block<Step>(sums, a, b, panel_stride, streams);
    };
    const auto end_group = [&](const auto &source_sum_of) GRAFT_LAMBDA {
        if constexpr (Rows <= codes_t::few_rows) streams.end_group();
        vector_t zero_points[Vectors];
        parameters.read_zero_points(zero_points);
        GRAFT_UNROLLED(i, Rows) {
            const vector_t source_sum = source_sum_of(i);
            GRAFT_UNROLLED(j, Vectors)
                sums[i][j] = hn::NegMulAdd(zero_points[j], source_sum, sums[i][j]);
        }
        parameters.add_scaled(sums, c, c_stride);
    };

    const int64_t group_blocks = job.codes->group / source_block_depth;
    int64_t left = ceil_div(job.depth, source_block_depth);
    if (group_blocks == 1) {
        for (; left > 0; --left) {
            next_block();
            apply_steps<Rows, Vectors>(sums, a, nullptr);
            end_group([&](int64_t i) GRAFT_LAMBDA { return a.splat_at(i, sum_word); });
        }
        return;
    }

    int64_t blocks = std::min(left, group_blocks - job.codes->phase / source_block_depth);
    for (; left > 0; left -= blocks, blocks = std::min(left, group_blocks)) {
        group_sums_t<Rows, Vectors> gathered;
        gathered.template sum_sources<block_words>(a, blocks);
        for (int64_t block = 0;; gathered.keep(sums)) {
            gathered.leave_in_memory();
            next_block();
            if (block == 0)
                apply_steps<Rows, Vectors>(sums, a, nullptr);
            else
                apply_steps(sums, a, &gathered);
            if (++block == blocks) break;
        }
        end_group([&](int64_t i) GRAFT_LAMBDA { return splat(gathered.sources[i]); });
    }
}

template <class Step, int64_t Rows>
HWY_NOINLINE void block_strip(const product_t &job, int64_t row, prefetcher_t &prefetcher) {
    constexpr int64_t tile_panels = panels_per_tile<Step>(Rows);
    for_each_tile<tile_panels>(job, [&]<int64_t Vectors>(tile_panels_t tile) GRAFT_LAMBDA {
        block_tile<Step, Rows, Vectors>(job, row, tile, prefetcher);
    });
}

/// For many rows, whose strips are all of MR rows or of one less.
template <class Step>
void multiply_presplit(const product_t &job) {
    const int64_t words = round_up(job.depth, source_block_depth) / Step::kr;
    product_t split = job;
    split.b = job.codes->scratch;
    split.panel_stride = words * Step::parts * panel_cols;
    float *to = job.codes->scratch;
    for (int64_t panel = 0; panel * panel_cols < job.cols; ++panel) {
        const uint32_t *from = static_cast<const uint32_t *>(job.b) + panel * job.panel_stride;
        for (int64_t word = 0; word < words; ++word, from += panel_cols)
            GRAFT_UNROLLED(part, Step::parts) {
                GRAFT_UNROLLED(j, 2)
                    store(Step::load_part(from + j * lanes, part), to + j * lanes);
                to += panel_cols;
            }
    }
    for_each_strip<Step>(
        split, ceil_div(job.depth, source_block_depth),
        [&](int64_t row, int64_t rows, prefetcher_t &prefetcher) GRAFT_LAMBDA {
            if (rows == max_tile_rows)
                block_strip<presplit_t<Step>, max_tile_rows>(split, row, prefetcher);
            else
                block_strip<presplit_t<Step>, max_tile_rows - 1>(split, row, prefetcher);
        });
}

template <class Step>
void multiply_blocks(const product_t &job) {
    begin_sums(job);
    // Splitting nibbles in registers takes a tenth of the instructions. Pairs of rows are staged,
    // and so come a few at a time.
    if constexpr (Step::weights == dnnl_u4 && Step::span == 1)
        if (job.rows >= codes_t::many_rows) return multiply_presplit<Step>(job);

    static constexpr decltype(&block_strip<Step, 1>) by_height[max_tile_rows] = {
        &block_strip<Step, 1>, &block_strip<Step, 2>, &block_strip<Step, 3>,
        &block_strip<Step, 4>, &block_strip<Step, 5>, &block_strip<Step, 6>};
    for_each_strip<Step>(job, ceil_div(job.depth, source_block_depth),
                         [&](int64_t row, int64_t rows, prefetcher_t &prefetcher)
                             GRAFT_LAMBDA { by_height[rows - 1](job, row, prefetcher); });
}

} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
