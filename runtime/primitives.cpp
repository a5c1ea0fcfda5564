#include "runtime/primitives.hpp"

#include <boost/container_hash/hash.hpp>

#include "base/bounded_cache.hpp"
#include "runtime/threads.hpp"

namespace graft {
namespace {

constexpr size_t max_cached = 256;

struct primitive_key_t {
    primitive_t primitive;
    dnnl_engine_t engine; ///< Its primitive keeps it alive, so the address is not reused.
    int threads;

    bool operator==(const primitive_key_t &) const = default;
};

struct key_hash_t {
    size_t operator()(const primitive_key_t &key) const {
        return boost::hash_value(std::tuple(key.primitive.source.get_dims(),
                                            key.primitive.result.get_dims(), key.engine,
                                            key.threads));
    }
};

struct created_t {
    engine_ref_t engine;
    dnnl::primitive primitive;
    dnnl::memory::desc scratch;
};

struct state_t {
    dnnl::engine engine{dnnl::engine::kind::cpu, 0};
    bounded_cache_t<primitive_key_t, created_t, key_hash_t> cache{max_cached};
    std::atomic<uint64_t> primitives_created = 0, streams_created = 0;
};

state_t &state() {
    static auto &instance = *new state_t;
    return instance;
}

dnnl::primitive_desc_base describe(const primitive_t &wanted, const dnnl::engine &engine,
                                   bool allow_empty) {
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
    if (wanted.clamp) {
        dnnl::post_ops after;
        after.append_eltwise(dnnl::algorithm::eltwise_clip, wanted.clamp->first,
                             wanted.clamp->second);
        attributes.set_post_ops(after);
    }
    if (wanted.algorithm == dnnl::algorithm::undef)
        return dnnl::reorder::primitive_desc(engine, wanted.source, engine, wanted.result,
                                             attributes, allow_empty);
    return dnnl::convolution_forward::primitive_desc(
        engine, dnnl::prop_kind::forward_inference, wanted.algorithm, wanted.source, wanted.weights,
        wanted.bias, wanted.result, wanted.strides, wanted.dilations, wanted.pads_begin,
        wanted.pads_end, attributes, allow_empty);
}

std::shared_ptr<const created_t> find_or_create(const primitive_t &wanted,
                                                const dnnl::engine &engine) {
    primitive_key_t key{wanted, engine.get(), max_threads()};
    if (auto found = state().cache.find(key)) return found;
    const dnnl::primitive_desc_base description = describe(wanted, engine, false);
    auto created = std::make_shared<const created_t>(
        retain(engine.get()), dnnl::primitive(description.get()), description.scratchpad_desc());
    ++state().primitives_created;
    state().cache.insert(std::move(key), created);
    return created;
}

} // namespace

std::optional<primitive_offer_t> offer_for(const primitive_t &primitive) {
    const dnnl::primitive_desc_base description = describe(primitive, state().engine, true);
    if (!description) return std::nullopt;
    return primitive_offer_t{description.weights_desc(0),
                             static_cast<int64_t>(description.scratchpad_desc().get_size()),
                             std::string_view(description.impl_info_str()).starts_with("ref")};
}

std::shared_ptr<const void> submit(const primitive_t &primitive, dnnl_stream_t stream,
                                   const primitive_call_t &call) {
    struct held_t {
        std::shared_ptr<const created_t> created;
        std::optional<buffer_t> scratch;
        std::unordered_map<int, dnnl::memory> arguments;
    };
    const dnnl::stream borrowed(stream, true);
    const dnnl::engine engine = borrowed.get_engine();
    auto held = std::make_shared<held_t>();
    held->created = find_or_create(primitive, engine);
    if (const size_t bytes = held->created->scratch.get_size(); bytes > call.scratch.size())
        held->scratch.emplace(*call.allocator, static_cast<int64_t>(bytes));

    const auto pass = [&](int role, const dnnl::memory::desc &description, const void *data) {
        if (!description.is_zero())
            held->arguments.try_emplace(role, description, engine, const_cast<void *>(data));
    };
    pass(DNNL_ARG_SRC, primitive.source, call.source);
    pass(DNNL_ARG_WEIGHTS, primitive.weights, call.weights);
    pass(DNNL_ARG_BIAS, primitive.bias, call.bias);
    pass(DNNL_ARG_DST, primitive.result, call.result);
    pass(DNNL_ARG_SCRATCHPAD, held->created->scratch,
         held->scratch ? held->scratch->data() : call.scratch.data());
    held->created->primitive.execute(borrowed, held->arguments);
    return held;
}

dnnl::stream &stream_of_this_thread() {
    thread_local dnnl::stream stream = [] {
        ++state().streams_created;
        return dnnl::stream(state().engine);
    }();
    return stream;
}

primitive_statistics_t primitive_statistics() {
    return {state().primitives_created, state().cache.size(), state().streams_created};
}

} // namespace graft
