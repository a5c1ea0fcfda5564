#include "runtime/libdnnl.hpp"

#include <dlfcn.h>

#include "base/failure.hpp"

namespace graft {

void *libdnnl_symbol(const char *name) {
    // By handle, since RTLD_NEXT would depend on the order in which the libraries were loaded.
    static void *const library = dlopen("libdnnl.so.3", RTLD_NOW | RTLD_NOLOAD);
    if (library == nullptr) fail(dnnl_runtime_error, "libdnnl.so.3 is not loaded");
    return dlsym(library, name);
}

} // namespace graft
