// On oneDNN's threadpool build, GRAFT_TEST_STREAM chooses the pool of every test's stream: "tbb",
// "plain" for none, or "asynchronous".
#include <cstdlib>

#include "tests/support/checks.hpp"
#include "tests/support/pool.hpp"

int main(int argc, char **argv) {
    testing::InitGoogleTest(&argc, argv);
    graft::test::pool_t asynchronous(true);
    if (const char *setting = std::getenv("GRAFT_TEST_STREAM")) {
        if (!graft::harness::has_threadpool_runtime()) {
            std::cerr
                << "GRAFT_TEST_STREAM needs oneDNN's threadpool build, which ./dev test installs\n";
            return 1;
        }
        if (setting == std::string_view("plain")) graft::harness::set_default_pool(nullptr);
        if (setting == std::string_view("asynchronous"))
            graft::harness::set_default_pool(&asynchronous);
    }
    return RUN_ALL_TESTS();
}
