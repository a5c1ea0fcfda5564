// The memory of one run of a graph.
#pragma once

#include <map>

#include "graph/graph_file.hpp"
#include "harness/storage.hpp"

namespace graft::harness {

/// What all runners have. They add the tensors that ops make as they compile.
class tensors_t {
public:
    const storage_t &storage(size_t id) const { return storages_.at(id); }
    /// Writes the values over and over until the tensor is full.
    void set(size_t id, const std::vector<double> &values) const;
    arrays_t inputs() const { return arrays_of(input_ids_); }
    /// The tensors that nothing but an End reads.
    arrays_t results() const { return arrays_of(result_ids_); }

protected:
    /// Finds the results, and gives the inputs their memory and their seeded values.
    void set_up(const graph_file_t &file, bool guarded, uint64_t seed);
    /// The layout to ask of a compile: the declared one for a result, and otherwise `any`.
    logical_tensor_t wanted_for(const logical_tensor_t &output) const;

    std::vector<size_t> input_ids_, result_ids_, scalar_ids_;
    std::map<size_t, storage_t> storages_;

private:
    arrays_t arrays_of(const std::vector<size_t> &ids) const;
};

} // namespace graft::harness
