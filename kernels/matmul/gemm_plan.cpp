// The planning half of gemm_t.
#include <algorithm>

#include "kernels/matmul/gemm.hpp"

namespace graft {
namespace {

/// Up to so many rows, a block of B is not used often enough to pay for packing it.
constexpr int64_t few_rows = 2 * mr;

/// KC where a block of codes is decoded into panels of floats.
constexpr int64_t decoded_kc = 512;

/// Whether all of B, gaps included, fits in half of L1.
bool is_small(const matrix_t &b, const machine_t &machine) {
    return bytes_of(b.type, b.depth * std::max(b.depth_stride, b.cols)) <= machine.l1_bytes / 2;
}

dot_operands_t operands_of(const gemm_problem_t &problem) {
    using layout_t = dot_operands_t::layout_t;
    dot_operands_t operands = problem.operands;
    operands.weights = problem.b.type;
    if (problem.route == gemm_route_t::rows_in_place) operands.layout = layout_t::contiguous_rows;
    if (problem.route == gemm_route_t::dot_products) operands.layout = layout_t::contiguous_columns;
    return operands;
}

/// The values of K in a vector of 32-bit words.
int64_t codes_per_vector(data_type_t type) {
    return panel_cols() / 2 * 32 / bits_of(type);
}

/// Whether the microkernel in f32 can read the codes as they lie.
bool has_code_columns(const gemm_problem_t &problem) {
    const matrix_t &b = problem.b;
    const int64_t unit = codes_per_vector(b.type);
    return problem.parameters && b.depth_stride == 1 && b.col_stride * bits_of(b.type) % 8 == 0 &&
           b.depth % unit == 0 && problem.parameters->group() % unit == 0 &&
           choose_dot(problem.operands).arithmetic == simd::arithmetic_t::f32;
}

/// KC is a multiple of this, so that a block of A begins on a cache line if its row does.
int64_t kc_unit_of(const simd::dot_t &dot) {
    return dot.kr * cache_line / int64_t{sizeof(float)};
}

} // namespace

gemm_route_t gemm_t::direct_route(const gemm_problem_t &problem, int64_t rows,
                                  const machine_t &machine) {
    const matrix_t &b = problem.b;
    if (b.is_quantized())
        return rows == 1 && has_code_columns(problem) ? gemm_route_t::dot_products
                                                      : gemm_route_t::repack;
    // A dot product ends in a sum across lanes, which a short one does not make up for.
    const bool suits_dot_products = b.cols <= 4 || rows <= std::min(few_rows, b.depth / 8);
    if (b.depth_stride == 1 && suits_dot_products) return gemm_route_t::dot_products;
    // Columns that fill no vector are copied in any case, which is best done in long blocks.
    const bool streams_rows = rows <= few_rows && b.cols >= panel_cols() / 2;
    if (b.col_stride == 1 && (streams_rows || is_small(b, machine)))
        return gemm_route_t::rows_in_place;
    return gemm_route_t::repack;
}

gemm_t::gemm_t(const gemm_problem_t &problem)
    : route_(problem.route), source_type_(problem.operands.source), b_(problem.b),
      dot_(&choose_dot(operands_of(problem))),
      scratch_dot_(dot_->kr == 1 && b_.type != dnnl_f32 ? &choose_dot() : dot_),
      panel_cols_(panel_cols()), kc_(b_.depth), nc_(round_up(b_.cols, panel_cols_)),
      packer_(b_, dot_), parameters_(problem.parameters) {
    if (route_ == gemm_route_t::packed) {
        layout_ = panel_layout_t(*dot_, b_.depth, parameters_ ? parameters_->header_bytes() : 0);
        panel_stride_ = layout_.panel_elements();
        depth_bits_ = bits_of(dot_->weights) * panel_cols_;
        col_bits_ = 8 * layout_.panel_bytes / panel_cols_;
    } else {
        depth_bits_ = bits_of(b_.type) * b_.depth_stride;
        col_bits_ = bits_of(b_.type) * b_.col_stride;
    }
}

gemm_t::gemm_t(const gemm_problem_t &problem, int64_t rows, const machine_t &machine)
    : gemm_t(problem) {
    const bool has_many_packed_rows = route_ == gemm_route_t::packed && rows > few_rows;
    if (dot_->is_matrix_unit() && (parameters_ || has_many_packed_rows))
        block_tiles(machine);
    else if (parameters_)
        block_codes(rows, machine);
    else
        block_floats(rows, machine);
    plan_staging(problem, rows, machine);
}

gemm_t gemm_t::resident(const gemm_problem_t &problem, const machine_t &machine) {
    gemm_t gemm(problem);
    gemm.plan_staging(problem, few_rows, machine);
    return gemm;
}

gemm_t gemm_t::blocked(const gemm_problem_t &problem, int64_t nc, const machine_t &machine) {
    gemm_t gemm(problem);
    gemm.kc_ = even_block(problem.b.depth, gemm.usual_kc(machine), kc_unit_of(gemm.dot()));
    gemm.nc_ = even_block(problem.b.cols, nc, gemm.panel_cols_);
    gemm.prefetches_next_block_ = true;
    gemm.plan_staging(problem, few_rows, machine);
    return gemm;
}

/// MR rows of A stay in L1 while the panels of B pass through the rest of it. That block of B stays
/// in L2, and leaves a quarter of its room to the tile of C.
int64_t gemm_t::usual_kc(const machine_t &machine) const {
    // A matrix unit reads both from L2 in any case. Longer blocks only make the first one late.
    constexpr int64_t matrix_unit_bytes = 2048;
    if (dot_->is_matrix_unit()) return matrix_unit_bytes * 8 / simd::source_bits(dot_->source);
    const int64_t by_l1 = machine.l1_floats() * 9 / 16 / mr * 32 / simd::source_bits(dot_->source);
    const int64_t by_l2 = machine.l2_block_floats() * 3 / 4 / usual_nc * dot_->kr;
    return std::min(by_l1, by_l2);
}

/// For a matrix unit. A panel of codes is decoded into L1.
void gemm_t::block_tiles(const machine_t &machine) {
    kc_ = even_block(b_.depth, parameters_ ? decoded_kc : usual_kc(machine), kc_unit_of(*dot_));
    nc_ = std::min(nc_, matrix_unit_nc);
    prefetches_next_block_ = true;
}

/// For all rows that apply no parameters themselves.
void gemm_t::block_floats(int64_t rows, const machine_t &machine) {
    // A run of 256 elements along a row of B is long enough for the hardware to prefetch it.
    constexpr int64_t long_run = 256;
    const auto take = [&](int64_t kc, int64_t nc) {
        kc_ = even_block(b_.depth, kc, std::min(kc, kc_unit_of(*dot_)));
        nc_ = std::min(nc_, nc);
    };
    const bool is_packed = route_ == gemm_route_t::packed;
    // With little to multiply, the result is best written in runs as long as L1 has room for in B.
    const int64_t shallow_nc = even_block(
        b_.cols, std::clamp(machine.l1_floats() / 2 / b_.depth, long_run, 4 * long_run), usual_nc);

    if (route_ == gemm_route_t::rows_in_place) {
        if (is_small(b_, machine)) return take(b_.depth, shallow_nc);
        // Short rows are one stream already, so a block has as many as stay in L1.
        if (b_.cols <= usual_nc) return take(machine.l1_floats() / 2 / usual_nc, usual_nc);
        // The microkernel walks along eight rows of B at once, and revisits its rows of C in L1.
        return take(8, machine.l1_floats() / (rows <= 2 ? 2 : 8));
    }
    // These read B just once, and leave it to the hardware to follow its long streams.
    if (route_ == gemm_route_t::dot_products || (is_packed && rows <= 2)) {
        // Short columns make up for the set-up of a job by their number.
        constexpr int64_t least_job = 128 * long_run;
        const int64_t cols = std::min(least_job / b_.depth, machine.l1_floats() / 2 / rows);
        return take(b_.depth, std::max({usual_nc, 4 * panel_cols_, cols / usual_nc * usual_nc}));
    }

    prefetches_next_block_ = true;
    if (b_.depth <= shallow_depth) return take(b_.depth, shallow_nc);
    // The block is in L2 twice: as it came, and packed.
    if (!is_packed && b_.col_stride == 1)
        return take(machine.l2_block_floats() / 2 / long_run * dot_->kr, long_run);
    // Few rows wait for memory, and start sooner after a shorter first block.
    if (rows <= few_rows) return take(usual_kc(machine) * 2 / 3, usual_nc);
    // A is staged anew for each block, so one that is short for its room is twice as wide.
    const bool stages =
        dot_->kr > 1 && !source_stager_t::is_read_as_it_is(source_type_, dot_->source);
    const bool is_wide = stages && 2 * b_.depth <= usual_kc(machine);
    take(usual_kc(machine), is_wide ? 2 * usual_nc : usual_nc);

    // With 512-bit vectors, widening 16-bit weights takes the ports that multiply. With enough
    // rows it pays to widen a block once, instead of once for each strip of MR rows.
    const bool has_512_bit_vectors = panel_cols_ >= 32;
    widens_ = is_packed && scratch_dot_ != dot_ && has_512_bit_vectors && rows >= widening_rows;
    // What it copies is then a panel, which is a matrix of NR columns.
    if (widens_)
        packer_ = panel_packer_t({.type = b_.type, .depth_stride = panel_cols_, .col_stride = 1});
}

void gemm_t::block_codes(int64_t rows, const machine_t &machine) {
    // The rows of A have to stay in L1, and so do the scales and zero points of a tile.
    constexpr int64_t longest_column_bytes = 2048;
    constexpr int64_t max_block_groups = 64;

    const int64_t group = parameters_->group();
    const bool is_in_blocks = simd::is_in_blocks(dot_->source);
    const bool has_few_rows = rows <= simd::codes_t::few_rows && group % dot_->kr == 0;
    const bool has_short_parameters = layout_.header_bytes > 0 || group >= b_.depth;
    if (route_ == gemm_route_t::dot_products ||
        (has_few_rows && route_ == gemm_route_t::packed && has_short_parameters)) {
        // The microkernel streams whole columns or panels, and prefetches them itself.
        kc_ = round_up(b_.depth, simd::source_block_depth);
        nc_ = std::min(nc_, 4 * usual_nc);
        return;
    }
    int64_t kc = std::min(max_block_groups * group, longest_column_bytes * 8 / bits_of(b_.type));
    if (!has_few_rows) kc = is_in_blocks ? std::min(kc, usual_kc(machine)) : decoded_kc;
    kc_ = even_block(b_.depth, kc, simd::source_block_depth);

    // Each block prepares its rows of A anew, which shows when there is little else to do. So it is
    // twice as wide there, if that leaves half of L2 free beside it and the next one.
    const bool is_wide =
        has_few_rows && bytes_of(b_.type, kc_ * 2 * usual_nc) <= machine.l2_bytes / 4;
    nc_ = std::min(nc_, is_wide ? 2 * usual_nc : usual_nc);
    prefetches_next_block_ = true;
}

/// Chooses the bands of rows, and lays out the scratch. The rows of a job matter only to codes in
/// blocks.
void gemm_t::plan_staging(const gemm_problem_t &problem, int64_t rows, const machine_t &machine) {
    const bool is_packed = route_ == gemm_route_t::packed;
    const bool reads_words_of_a = dot_->arithmetic == simd::arithmetic_t::bf16 || has_exact_sums();
    sums_rows_ = needs_row_sums(*dot_, b_.type, problem.has_zero_points);
    stager_ = source_stager_t(dot_->source,
                              {.type = source_type_,
                               .has_steps = problem.has_steps,
                               .gathers = problem.gathers,
                               .pads = reads_words_of_a && b_.depth % dot_->kr != 0,
                               .pairs = dot_->span == 2,
                               .sums_rows = sums_rows_},
                              kc_);
    if (problem.finishes) finisher_ = simd::narrow_finisher();
    if (stager_.stages() || problem.finishes) {
        // A band's staged rows and its sums share half of L1. Dot products read B just once.
        const int64_t row_bytes = stager_.row_bytes() + bytes_of(dnnl_f32, nc_);
        const int64_t strips = machine.l1_bytes / 2 / row_bytes / dot_->mr;
        const bool reads_b_once =
            route_ == gemm_route_t::dot_products || route_ == gemm_route_t::rows_in_place;
        band_rows_ = std::max(strips * dot_->mr, reads_b_once ? few_rows : dot_->mr);
        // A matrix unit finishes its sums a tile at a time, and gains from a long run of tiles.
        if (dot_->is_matrix_unit() && stager_.stages())
            band_rows_ = round_up(machine.l1_bytes / 2 / stager_.row_bytes() + 1, dot_->mr);
        else if (dot_->is_matrix_unit())
            band_rows_ = INT32_MAX;
    }

    int64_t panel_bytes = 0;
    if (route_ == gemm_route_t::repack || widens_)
        panel_bytes =
            bytes_of(scratch_dot_->weights, round_up(kc_, simd::source_block_depth) * nc_);
    // For the columns after the last whole vector.
    if (route_ == gemm_route_t::rows_in_place) panel_bytes = bytes_of(dnnl_f32, kc_ * panel_cols_);

    int64_t decoded_floats = 0;
    if (parameters_ && dot_->arithmetic == simd::arithmetic_t::f32) {
        // Only few rows have deeper blocks than can be decoded.
        const int64_t prepared_rows = 2 * simd::codes_t::few_rows * round_up(kc_, cache_line);
        decoded_floats = std::max(prepared_rows, kc_ <= decoded_kc ? kc_ * nc_ : 0);
    } else if (parameters_ && dot_->is_matrix_unit()) {
        decoded_floats = kc_ / 2 * panel_cols_;
    } else if (parameters_ && dot_->weights == dnnl_u4 && dot_->span == 1 &&
               rows >= simd::codes_t::many_rows) {
        decoded_floats = kc_ * nc_ / int64_t{sizeof(float)};
    }

    const bool stages_parameters = parameters_ && layout_.header_bytes == 0;
    int64_t end = 0;
    const auto place = [&](int64_t bytes) {
        return std::exchange(end, end + round_up(bytes, cache_line));
    };
    place(panel_bytes);
    scratch_.parameters = place(stages_parameters ? parameters_->scratch_bytes(kc_, nc_) : 0);
    scratch_.decoded = place(bytes_of(dnnl_f32, decoded_floats));
    scratch_.band = place(band_rows_ * stager_.row_bytes());
    scratch_.column_sums = place(has_exact_sums() && !is_packed ? bytes_of(dnnl_s32, nc_) : 0);
    scratch_.end = end;
}

int64_t gemm_t::opening_bytes() const {
    // Few rows keep the memory busy by themselves, so this only has to bridge a barrier.
    constexpr int64_t bridge_bytes = 16 << 10;
    return prefetches_next_block_ ? bytes_of(dot_->weights, kc_ * nc_) : bridge_bytes;
}

int64_t gemm_t::scratch_bytes(int64_t rows) const {
    if (finisher_ == nullptr) return scratch_.end;
    // The sums of a block of columns, and then those of the rows of A.
    return scratch_.end + bytes_of(dnnl_f32, rows * nc_) + bytes_of(dnnl_s32, rows);
}

} // namespace graft
