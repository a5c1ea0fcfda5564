// Keeps ./dev test-emulated from passing on an emulator that hides the instructions it is there
// for.
#include <cstdlib>

#include <hwy/targets.h>

#include "tests/support/checks.hpp"

namespace graft::test {
namespace {

struct emulated_cpu_t {
    dnnl_cpu_isa_t stock_isa;
    int64_t widest_target;
};

TEST(EmulatedCpu, HasTheInstructionsOfItsModel) {
    const char *model = std::getenv("GRAFT_TEST_CPU");
    if (model == nullptr) GTEST_SKIP() << "only ./dev test-emulated names a model";
    const std::map<std::string, emulated_cpu_t> models = {
        {"sapphire_rapids", {.stock_isa = dnnl_cpu_isa_avx512_core_amx, .widest_target = HWY_AVX3}},
        {"ice_lake", {.stock_isa = dnnl_cpu_isa_avx512_core_vnni, .widest_target = HWY_AVX3}},
        {"arrow_lake", {.stock_isa = dnnl_cpu_isa_avx2_vnni, .widest_target = HWY_AVX2}}};
    const emulated_cpu_t &expected = models.at(model);
    EXPECT_EQ(dnnl_get_effective_cpu_isa(), expected.stock_isa);
    EXPECT_STREQ(hwy::TargetName(tested_targets().front()),
                 hwy::TargetName(expected.widest_target));
}

} // namespace
} // namespace graft::test
