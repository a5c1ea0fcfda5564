// The two functions of libhwy that its dispatch calls. conda-forge's build of that library needs a
// newer libgcc than a portable wheel may, so its libraries do without it.
#include <hwy/targets.h>

namespace hwy {

// NOLINTBEGIN(readability-identifier-naming): Highway's names

int64_t SupportedTargets() {
    // Highway compiles its targets for the levels of the x86-64 ABI, and for these two besides.
    const bool has_extras = __builtin_cpu_supports("aes") && __builtin_cpu_supports("pclmul");
    int64_t targets = HWY_STATIC_TARGET;
    if (has_extras && __builtin_cpu_supports("x86-64-v3")) targets |= HWY_AVX2;
    if (has_extras && __builtin_cpu_supports("x86-64-v4")) targets |= HWY_AVX3;
    return targets;
}

ChosenTarget &GetChosenTarget() {
    static ChosenTarget chosen;
    return chosen;
}

// NOLINTEND(readability-identifier-naming)

} // namespace hwy
