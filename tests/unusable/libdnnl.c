/* Stands in for a libdnnl that has no Graph API, in the version that FAKE_MINOR names. */
#include <stdlib.h>

#include <oneapi/dnnl/dnnl_common.h>

const dnnl_version_t *dnnl_version(void) {
    static dnnl_version_t version = {.major = 3};
    const char *minor = getenv("FAKE_MINOR");
    version.minor = minor ? (int)strtol(minor, NULL, 10) : 0;
    return &version;
}
