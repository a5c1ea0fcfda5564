// What the kernels of convolution share: getting their filters ready, with or without the cache.
#pragma once

#include "kernels/convolution/problem.hpp"

namespace graft {

class convolution_base_t : public kernel_base_t {
public:
    bool packs_alike_for_all_shapes() const override { return !may_use_winograd_; }

protected:
    /// For compile_impl. Filters are numbered in the order of these calls.
    void add_filter(const context_t &context, const filter_t &filter,
                    filter_packer_t::layout_t layout, const simd::dot_t &dot = choose_dot());
    /// Call this after the last `add_filter`. Either all filters go through the cache, or none.
    void will_cache_filters(int readers);
    /// Declares the source as read, with its parameters.
    void will_convolve(const convolution_t &problem);
    /// Declares the residual as read and the result as written.
    void will_finish(const finishing_t &finishing);
    /// In its place: compiles the epilogue as a program on a tile of sums, and declares it.
    refusal_t will_run_epilogue(const context_t &context, const convolution_t &problem,
                                row_program_t &epilogue);

    /// For execute_impl: the steps after which `weights` and `bias` hold. What the cache does not
    /// have is packed into scratch.
    void prepare_filters(const call_t &call, bool fetched) const;

    const filter_packer_t &packer(size_t filter = 0) const { return filters_[filter].packer; }
    const float *weights(const frame_t &frame, size_t filter = 0) const;
    const float *uncached_weights(const frame_t &frame, size_t filter = 0) const {
        return filters_[filter].weights.in<float>(frame.scratch);
    }
    const float *bias(const frame_t &frame, size_t filter = 0) const {
        return filters_[filter].bias.in<float>(frame.scratch);
    }

private:
    struct prepared_t {
        filter_packer_t packer;
        shared_scratch_t weights; ///< For an execute that gets none from the cache.
        shared_scratch_t bias;    ///< Followed by NR zeros, since it is read in whole vectors.
        split_t packing;
    };

    std::vector<prepared_t> filters_;
    bool may_use_winograd_ = false;
};

} // namespace graft
