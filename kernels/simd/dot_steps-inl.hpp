// What the microkernels are templates of: an instruction, and how A and B are brought to it.
//
// A step takes one row of a panel, and so KR values of K. It loads that row in one part or two, and
// multiplies each part by a 32-bit word of A. With a span of two it takes twice as much of both.
#if defined(GRAFT_SIMD_DOT_STEPS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAFT_SIMD_DOT_STEPS_INL
#undef GRAFT_SIMD_DOT_STEPS_INL
#else
#define GRAFT_SIMD_DOT_STEPS_INL
#endif

#include "kernels/simd/dot_instructions-inl.hpp"
#include "kernels/simd/dot_table.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {

/// Floats, widened to f32 as they are loaded.
template <class T>
struct widened_t {
    using element_t = T;
    static constexpr int64_t kr = 1;
    static constexpr int64_t parts = 1;

    static HWY_INLINE vector_t load_part(const T *from, int64_t /*part*/) { return load(from); }
};

/// Words of values with so many bits, which the instruction takes as they are.
template <int Bits>
struct whole_words_t {
    using element_t = uint32_t;
    static constexpr int64_t kr = 32 / Bits;
    static constexpr int64_t parts = 1;

    static HWY_INLINE vector_t load_part(const uint32_t *from, int64_t /*part*/) {
        return as_lanes(hn::LoadU(u32s, from));
    }
};

/// Words of unsigned codes, which the instruction wants twice as wide: first those of even k, then
/// those of odd k.
template <int Bits>
struct split_words_t {
    using element_t = uint32_t;
    static constexpr int64_t kr = 32 / Bits;
    static constexpr int64_t parts = 2;

    static HWY_INLINE vector_t load_part(const uint32_t *from, int64_t part) {
        constexpr uint32_t low_halves = Bits == 4 ? 0x0F0F0F0F : 0x00FF00FF;
        const auto words = hn::BitCast(u16s, hn::LoadU(u32s, from));
        if (part == 0) return as_lanes(masked<low_halves>(words));
        const auto shifted = hn::ShiftRight<Bits>(words);
        return as_lanes(Bits == 8 ? shifted : masked<low_halves>(shifted));
    }
};

template <arithmetic_t Arithmetic, class Instruction, source_form_t Source,
          dnnl_data_type_t Weights, class Loader>
struct step_t : Loader {
    using instruction_t = Instruction;
    static constexpr int64_t span = Instruction::span;
    static constexpr arithmetic_t arithmetic = Arithmetic;
    static constexpr source_form_t source = Source;
    static constexpr dnnl_data_type_t weights = Weights;
    static constexpr bool has_float_weights =
        Weights == dnnl_f32 || Weights == dnnl_bf16 || Weights == dnnl_f16;
};

template <class T>
inline constexpr dnnl_data_type_t float_type_of = std::is_same_v<T, float>            ? dnnl_f32
                                                  : std::is_same_v<T, hwy::float16_t> ? dnnl_f16
                                                                                      : dnnl_bf16;

template <class T>
using f32_by_fma_t =
    step_t<arithmetic_t::f32, fma_t, source_form_t::f32, float_type_of<T>, widened_t<T>>;
template <int Bits>
using codes_by_fma_t = step_t<arithmetic_t::f32, fma_t, source_form_t::f32,
                              Bits == 4 ? dnnl_u4 : dnnl_u8, whole_words_t<Bits>>;

// The microkernels. The files dot_*.cpp instantiate them, so that they compile side by side.

/// Outer products, in outer_products-inl.hpp.
template <class Step>
void multiply_panels(const product_t &job);
/// Inner products, in inner_products-inl.hpp.
template <class Step>
void multiply_columns(const product_t &job);
/// Codes that are dequantized to f32, in dot_codes.cpp.
template <class Step>
void multiply_codes(const product_t &job);
/// The same for one row, and for columns that are contiguous, in dot_code_columns.cpp.
template <class Step>
void multiply_code_columns(const product_t &job);
/// Codes times rounded blocks, in blocks-inl.hpp.
template <class Step>
void multiply_blocks(const product_t &job);

} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
