// What graft/_native.py calls through ctypes. It is private to the package, and needs no Python
// headers, so one wheel serves every version of Python.
//
// A function that can fail returns the cause, or null. The text lasts until the thread's next call.
#pragma once

#include <cstddef>
#include <cstdint>

namespace graft::python {

struct program_t;
struct executable_t;
struct handover_t;
struct owner_t;
struct watch_t;

/// A tensor as it lies in memory. Where only a type and a shape are declared, strides may be null,
/// and a dim or the rank may be -1.
struct layout_t {
    const char *type; ///< As graph files spell it.
    int64_t rank;
    const int64_t *dims;
    const int64_t *strides;
    int64_t is_constant;
};

/// An attribute of an op. The op's definition says which of the three values it takes.
struct attribute_value_t {
    const char *name;
    const char *word;
    double number;
    int64_t count;
    const int64_t *integers;
    const int64_t *sizes; ///< For each of the integers, the size that stands for it, or -1.
};

struct op_description_t {
    const char *kind;
    const char *name;
    int64_t input_count;
    const int64_t *inputs; ///< Numbers of tensors.
    int64_t output;
    int64_t attribute_count;
    const attribute_value_t *attributes;
};

struct graph_description_t {
    const char *fpmath;
    int64_t tensor_count;
    const layout_t *tensors;
    int64_t op_count;
    const op_description_t *ops;
    int64_t input_count;
    int64_t port_count;
    const int64_t *ports; ///< The inputs, then the outputs. Compile and execute keep this order.
};

/// Weights of [N, K], and what they become. `weight_quantization_t` describes each part.
struct quantization_description_t {
    const layout_t *layout;
    const void *weights;
    int64_t bits;
    int64_t group;
    const float *factors;     ///< [K], or null.
    const float *input_sizes; ///< [K], or null.
    void *codes;
    void *scales;
    void *zero_points;
};

struct cache_statistics_t {
    uint64_t hits;
    uint64_t fills;
    uint64_t bytes;
};

/// Called with a kernel's name before it runs, and with null after it.
using observer_t = void (*)(const char *kernel);

#pragma GCC visibility push(default)
extern "C" {

/// Fails unless Graft takes every op.
const char *graft_py_make_program(const graph_description_t *graph, program_t **program);
void graft_py_free_program(program_t *program);
/// A line for each fused group, as in "MatMul+GELU". It lasts as long as the program.
const char *graft_py_fusions(const program_t *program);

/// The owner is null unless some of the constants have been handed over.
const char *graft_py_compile(const program_t *program, const layout_t *ports, const int64_t *sizes,
                             int64_t size_count, int64_t threads, const owner_t *owner,
                             executable_t **executable);
void graft_py_free_executable(executable_t *executable);
/// The observer may be null.
const char *graft_py_execute(const executable_t *executable, std::byte *const *addresses,
                             observer_t observer);

/// For each input that is packed, it sets the number of the group that it has to be handed over in.
const char *graft_py_handover_groups(const executable_t *executable, int64_t *group_by_port);
/// Packs these inputs for good, so that their memory may be freed.
const char *graft_py_hand_over(const executable_t *executable, const int64_t *ports,
                               std::byte *const *addresses, int64_t count, handover_t **handover);
void graft_py_free_handover(handover_t *handover);
/// For compiles in which each of these ports is a member of a handover, from any program.
const char *graft_py_make_owner(const program_t *program, const int64_t *ports,
                                const handover_t *const *handovers, const int64_t *members,
                                int64_t count, owner_t **owner);
void graft_py_free_owner(owner_t *owner);

/// `is_whole` says for each tensor whether all of it is hashed, or else a sample.
const char *graft_py_make_watch(const layout_t *tensors, std::byte *const *addresses,
                                const int64_t *is_whole, int64_t count, watch_t **watch);
void graft_py_free_watch(watch_t *watch);
/// One hash for each of its tensors.
const char *graft_py_fingerprints(const watch_t *watch, uint64_t *hashes);

const char *graft_py_quantize(const quantization_description_t *quantization);

/// Drops what was packed from constants in this memory.
void graft_py_forget(const std::byte *first, size_t bytes);
void graft_py_cache_statistics(cache_statistics_t *statistics);
}
#pragma GCC visibility pop

} // namespace graft::python
