/* What Graft adds to the oneDNN Graph API. A program that uses only oneDNN's own functions needs
 * none of it. Every function here may be called from any thread. */
#ifndef GRAFT_GRAFT_H
#define GRAFT_GRAFT_H

#include <stddef.h> /* NOLINT(modernize-deprecated-headers): a C header */
#include <stdint.h> /* NOLINT(modernize-deprecated-headers): a C header */

#include <oneapi/dnnl/dnnl_graph_types.h>

#include "graft/ops.h"

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/** A policy for dnnl_graph_graph_filter, cast to dnnl_graph_partition_policy_t. Neighbouring ops
 * that Graft runs become one partition, however many they are. A whole model then forks its threads
 * once and keeps its inner tensors in scratch. Mark each inner tensor that you need with an End. */
enum { graft_partition_policy_largest = 0x4700 }; /* NOLINT(performance-enum-size): a C header */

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

/** Forgets what was packed from this tensor's memory, and leaves all else in Graft's cache.
 * oneDNN's cache can only be emptied as a whole, which happens if one of its partitions has read
 * the tensor. */
dnnl_status_t graft_invalidate_constant(const_dnnl_graph_tensor_t tensor);

/** Hands constant inputs over to the partition handle that `compiled_partition` came from. They are
 * packed and pinned, or copied where a kernel needs them as they are, and their memory is never
 * read again: it may be freed once this returns and no earlier execute is still running. Executes
 * of all that handle's compiled partitions then ignore the tensors given for them, which may be
 * null.
 *
 * The stream lends its threads. The result is dnnl_unimplemented if oneDNN's own backend runs the
 * partition. After any failure, all the constants are still the caller's. */
dnnl_status_t graft_hand_over_constants(const_dnnl_graph_compiled_partition_t compiled_partition,
                                        dnnl_stream_t stream, size_t count,
                                        const_dnnl_graph_tensor_t *constants);

/** The cause of the last failure of a Graph API call on this thread, or an empty string. It is
 * valid until the next failure on this thread. */
const char *graft_last_error(void);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
