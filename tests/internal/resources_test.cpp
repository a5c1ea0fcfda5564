// What Graft asks of the system. This program's own `new` and `madvise` watch it.
#include <cstdlib>

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "graft/graft.hpp"
#include "tests/support/checks.hpp"

namespace {
thread_local int64_t allocations = 0;
thread_local int64_t advised_bytes = 0;
} // namespace

void *operator new(size_t size, const std::nothrow_t & /*tag*/) noexcept {
    ++allocations;
    return std::malloc(size);
}

void *operator new(size_t size) {
    void *data = operator new(size, std::nothrow);
    if (data == nullptr) throw std::bad_alloc();
    return data;
}

void operator delete(void *data) noexcept {
    std::free(data);
}

void operator delete(void *data, size_t /*size*/) noexcept {
    std::free(data);
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's names are reserved.
extern "C" int madvise(void *data, size_t size, int advice) noexcept {
    advised_bytes += static_cast<int64_t>(size);
    return static_cast<int>(syscall(SYS_madvise, data, size, advice));
}

namespace graft::test {
namespace {

/// Its packed weights take 4 MiB.
graph_file_t large_layer() {
    builder_t g;
    g.linear(g.input({8, 1024}), 1024, 1024);
    return g.file();
}

TEST(Resources, DestroyingAllocatesNothing) {
    api::set_constant_tensor_cache(1);
    std::optional<runner_t> runner(large_layer());
    runner->run();
    api::partition partition = runner->partitions().at(0);
    api::compiled_partition compiled = runner->compiled(0);
    runner.reset();
    ASSERT_EQ(constant_cache_statistics().entries, 1);

    const int64_t before = allocations;
    compiled = {};
    partition = {};
    EXPECT_EQ(allocations, before);
    EXPECT_EQ(constant_cache_statistics().entries, 0);
    api::set_constant_tensor_cache(0);
}

TEST(Resources, OnlyGraftsOwnMemoryIsAdvised) {
    const auto bytes_advised_on = [](const dnnl::engine &engine) {
        api::set_constant_tensor_cache(1);
        const int64_t before = advised_bytes;
        runner_t(large_layer(), {.stream = dnnl::stream(engine)}).run();
        api::set_constant_tensor_cache(0);
        return advised_bytes - before;
    };
    const dnnl::engine plain(dnnl::engine::kind::cpu, 0);
    const api::allocator users([](size_t size, size_t) { return std::malloc(size); }, std::free);
    EXPECT_GE(bytes_advised_on(plain), 4 << 20);
    EXPECT_EQ(bytes_advised_on(api::make_engine_with_allocator(dnnl::engine::kind::cpu, 0, users)),
              0);
}

} // namespace
} // namespace graft::test
