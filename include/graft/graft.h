/* What Graft adds to the oneDNN Graph API. A program that uses only oneDNN's own functions needs
 * none of it. Every function here may be called from any thread. */
#ifndef GRAFT_GRAFT_H
#define GRAFT_GRAFT_H

#include <stdint.h> /* NOLINT(modernize-deprecated-headers): a C header */

#include <oneapi/dnnl/dnnl_common_types.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/** The counters of Graft's constant cache. They leave out oneDNN's own cache. */
struct graft_constant_cache_statistics {
    uint64_t hits;       /**< Uses of a tensor that was packed before, since the process began. */
    uint64_t fills;      /**< Tensors packed. */
    uint64_t rejections; /**< Uses that read a tensor in place for lack of room. */
    uint64_t evictions;  /**< Idle entries dropped to make room. */
    uint64_t entries;    /**< Packed tensors held now. */
    uint64_t bytes;      /**< Their size. */
};

dnnl_status_t graft_get_constant_cache_statistics(struct graft_constant_cache_statistics *result);

/** Forgets every packed constant, in Graft's cache and in oneDNN's. Call it after changing the
 * contents of a tensor that was declared constant. */
dnnl_status_t graft_invalidate_constants(void);

/** The cause of the last failure of a Graph API call on this thread, or an empty string. It is
 * valid until the next failure on this thread. */
const char *graft_last_error(void);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
