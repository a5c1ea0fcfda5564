#include "kernels/indexing/integer_kernel.hpp"

#include <cmath>
#include <limits>

#include "graph/op_definition.hpp"
#include "kernels/indexing/strided_walk.hpp"
#include "kernels/simd/convert.hpp"

namespace graft {
namespace {

/// The operands of one step, and its result, stay in L1.
constexpr int64_t chunk_size = 256;
using chunk_t = std::array<int64_t, chunk_size>;
using operand_chunks_t = std::array<chunk_t, 3>;

/// Leaves the result in the first chunk.
using integer_function_t = void (*)(operand_chunks_t &, int64_t count);

template <class Function>
constexpr integer_function_t of_two(Function /*function*/) {
    return [](operand_chunks_t &chunks, int64_t count) {
        for (int64_t i = 0; i < count; ++i)
            chunks[0][i] = static_cast<int64_t>(Function()(chunks[0][i], chunks[1][i]));
    };
}

void select_integers(operand_chunks_t &chunks, int64_t count) {
    for (int64_t i = 0; i < count; ++i)
        chunks[0][i] = chunks[0][i] != 0 ? chunks[1][i] : chunks[2][i];
}

/// By the names of the op table. Arithmetic is unsigned, so that it wraps.
integer_function_t find_integer_function(std::string_view name) {
    static constexpr std::pair<std::string_view, integer_function_t> functions[] = {
        {"copy", [](operand_chunks_t &, int64_t) {}},
        {"add", of_two(std::plus<uint64_t>())},
        {"subtract", of_two(std::minus<uint64_t>())},
        {"multiply", of_two(std::multiplies<uint64_t>())},
        {"maximum", of_two([](int64_t x, int64_t y) { return std::max(x, y); })},
        {"minimum", of_two([](int64_t x, int64_t y) { return std::min(x, y); })},
        {"equal", of_two(std::equal_to<>())},
        {"not_equal", of_two(std::not_equal_to<>())},
        {"less", of_two(std::less<>())},
        {"less_equal", of_two(std::less_equal<>())},
        {"greater", of_two(std::greater<>())},
        {"greater_equal", of_two(std::greater_equal<>())},
        {"select", &select_integers}};
    for (const auto &[candidate, function] : functions)
        if (candidate == name) return function;
    return nullptr;
}

template <class Integer>
int64_t saturated(float value) {
    // The least integer is a power of two, and so exact in f32.
    constexpr auto bound = -static_cast<float>(std::numeric_limits<Integer>::min());
    if (std::isnan(value)) return 0;
    if (value >= bound) return std::numeric_limits<Integer>::max();
    return static_cast<Integer>(std::max(value, -bound));
}

int64_t to_integer(float value, data_type_t type) {
    if (type == dnnl_boolean) return value != 0 ? 1 : 0;
    return type == dnnl_s32 ? saturated<int32_t>(value) : saturated<int64_t>(value);
}

/// Calls `use` with a pointer to the C++ type of an integer or a boolean.
template <class Use>
void with_integers(data_type_t type, std::byte *data, const Use &use) {
    if (type == dnnl_s64) return use(reinterpret_cast<int64_t *>(data));
    if (type == dnnl_s32) return use(reinterpret_cast<int32_t *>(data));
    return use(reinterpret_cast<uint8_t *>(data));
}

class integer_kernel_t final : public kernel_base_t {
public:
    /// The result comes first among the tensors, and the others broadcast to it.
    integer_kernel_t(integer_function_t function, small_vector_t<tensor_t, 4> tensors)
        : function_(function), tensors_(std::move(tensors)) {}

    const char *name() const override { return "integers"; }

private:
    refusal_t compile_impl(const context_t &context) override {
        const tensor_t &result = tensors_[0];
        small_vector_t<dims_t, strided_walk_t::max_tensors> strides;
        for (const tensor_t &tensor : tensors_) {
            &tensor == &result ? will_write(tensor) : will_read(tensor);
            strides.push_back(tensor.broadcast_to(result.dims).strides);
            if (is_float(tensor.type)) converter_ = simd::converter_for(tensor.type);
        }
        walk_ = strided_walk_t(result.dims, strides);
        // A scalar load or store takes about a cycle.
        const auto cycles_per_element = static_cast<double>(tensors_.size());
        split_ = will_run(name(), walk_.share_out(cycles_per_element, context.machine.cores));
        return nullptr;
    }

    void execute_impl(const call_t &call) const override {
        call.parallel_for(split_, [this](const frame_t &frame, int64_t task, int) {
            operand_chunks_t chunks;
            walk_.for_each_run(task, chunk_size, [&](const auto &runs, int64_t count) {
                for (size_t i = 1; i < tensors_.size(); ++i)
                    load(frame, tensors_[i], runs[i], count, chunks[i - 1]);
                function_(chunks, count);
                store(frame, runs[0], count, chunks[0]);
            });
        });
    }

    void load(const frame_t &frame, const tensor_t &tensor, run_t run, int64_t count,
              chunk_t &values) const {
        std::byte *first = frame.at(tensor) + bytes_of(tensor.type, run.offset);
        if (is_float(tensor.type)) {
            std::array<float, chunk_size> floats;
            converter_.load({first, 0, run.stride, floats.data(), 0, 1, count});
            for (int64_t i = 0; i < count; ++i)
                values[i] = to_integer(floats[i], tensors_[0].type);
            return;
        }
        with_integers(tensor.type, first, [&]<class T>(const T *elements) {
            for (int64_t i = 0; i < count; ++i)
                values[i] = normalized<T>(elements[i * run.stride]);
        });
    }

    void store(const frame_t &frame, run_t run, int64_t count, const chunk_t &values) const {
        const tensor_t &result = tensors_[0];
        std::byte *first = frame.at(result) + bytes_of(result.type, run.offset);
        if (is_float(result.type)) {
            std::array<float, chunk_size> floats;
            for (int64_t i = 0; i < count; ++i)
                floats[i] = static_cast<float>(values[i]);
            converter_.store({first, 0, run.stride, floats.data(), 0, 1, count});
            return;
        }
        with_integers(result.type, first, [&]<class T>(T *elements) {
            for (int64_t i = 0; i < count; ++i)
                elements[i * run.stride] = normalized<T>(values[i]);
        });
    }

    /// A byte is a boolean, and so 0 or 1.
    template <class T>
    static T normalized(int64_t value) {
        return static_cast<T>(sizeof(T) == 1 ? int64_t{value != 0} : value);
    }

    integer_function_t function_;
    small_vector_t<tensor_t, 4> tensors_;
    simd::converter_t converter_{}; ///< For the one side of a cast that is a float, if any.
    strided_walk_t walk_;
    split_t split_;
};

} // namespace

refusal_t lower_integers(context_t &context, const match_t &match, kernel_list_t &kernels) {
    const node_t &node = context.graph.nodes[match.nodes[0]];
    small_vector_t<tensor_t, 4> tensors = {context.tensors[node.outputs[0]]};
    for (const int input : node.inputs)
        tensors.push_back(context.tensors[input]);

    const auto floats = std::ranges::count_if(tensors, is_float, &tensor_t::type);
    const integer_function_t function =
        find_integer_function(find_definition(node.kind())->function.name);
    if (function == nullptr || floats > (node.kind() == kind_t::TypeCast ? 1 : 0))
        return "it does not work on integers";
    return emit<integer_kernel_t>(context, kernels, function, std::move(tensors));
}

refusal_t emit_integer_cast(const context_t &context, kernel_list_t &kernels, const tensor_t &from,
                            const tensor_t &to) {
    return emit<integer_kernel_t>(context, kernels, find_integer_function("copy"),
                                  small_vector_t<tensor_t, 4>{to, from});
}

} // namespace graft
