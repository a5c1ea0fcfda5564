#include <cstdlib>
#include <mutex>

#include <boost/algorithm/string/classification.hpp>
#include <boost/algorithm/string/split.hpp>

#include "backend/backend.hpp"
#include "backend/native_backend.hpp"
#include "backend/stock/stock_backend.hpp"
#include "runtime/log.hpp"

namespace graft {
namespace {

struct registry_t {
    std::mutex mutex;
    std::vector<std::shared_ptr<const backend_t>> backends = {make_native_backend(),
                                                              make_stock_backend()};
};

registry_t &registry() {
    static auto &instance = *new registry_t;
    return instance;
}

} // namespace

void register_backend(std::shared_ptr<const backend_t> backend) {
    const std::scoped_lock lock(registry().mutex);
    registry().backends.push_back(std::move(backend));
}

std::vector<std::shared_ptr<const backend_t>> selected_backends() {
    const char *setting = std::getenv("GRAFT_BACKENDS");
    std::vector<std::string> names;
    boost::split(names, std::string(setting ? setting : ""), boost::is_any_of(", "));
    std::erase(names, "");
    if (names.empty()) names = {"graft", "stock"};

    const std::scoped_lock lock(registry().mutex);
    const auto &known = registry().backends;
    std::vector<std::shared_ptr<const backend_t>> selected;
    for (const std::string &name : names) {
        const auto found = std::ranges::find(known, name, &backend_t::name);
        if (found == known.end()) {
            std::string cause = text("GRAFT_BACKENDS names \"", name, "\", but the backends are:");
            for (const auto &backend : known)
                cause += text(' ', backend->name());
            // The program did nothing wrong and will not think to ask, so this is always printed.
            if (!verbose()) print_line(cause);
            fail(dnnl_invalid_arguments, cause);
        }
        add_once(selected, *found);
    }
    return selected;
}

} // namespace graft
