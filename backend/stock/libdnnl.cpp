#include "backend/stock/libdnnl.hpp"

#include <dlfcn.h>
#include <oneapi/dnnl/dnnl_common.h>

#include "runtime/log.hpp"

namespace graft {
namespace {

constexpr int oldest_minor_version = 11;

// By handle, since RTLD_NEXT would depend on the order in which the libraries were loaded.
void *library() {
    static void *const handle = dlopen(GRAFT_DNNL_SONAME, RTLD_NOW | RTLD_NOLOAD);
    return handle;
}

std::string why_unusable() {
    if (library() == nullptr) return GRAFT_DNNL_SONAME " is not loaded";
    const dnnl_version_t &version = *dnnl_version();
    const std::string name = text("oneDNN ", version.major, '.', version.minor, '.', version.patch,
                                  " in ", libdnnl_path());
    if (version.major == 3 && version.minor < oldest_minor_version)
        return text(name, " is too old: Graft needs 3.", oldest_minor_version, " or later");
    if (dlsym(library(), "dnnl_graph_graph_create") == nullptr)
        return text(name, " has no Graph API: Graft needs a build with ONEDNN_BUILD_GRAPH=ON");
    return "";
}

} // namespace

void require_libdnnl() {
    // The program did nothing wrong and will not think to ask, so this is always printed.
    static const auto &problem = *[] {
        const auto *found = new std::string(why_unusable());
        if (!found->empty()) print_line(*found);
        return found;
    }();
    if (!problem.empty()) fail(dnnl_unimplemented, problem);
}

std::string libdnnl_path() {
    Dl_info info{};
    return dladdr(dlsym(library(), "dnnl_version"), &info) != 0 ? info.dli_fname
                                                                : GRAFT_DNNL_SONAME;
}

void *libdnnl_symbol(const char *name) {
    require_libdnnl();
    return dlsym(library(), name);
}

} // namespace graft
