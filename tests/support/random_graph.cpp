#include "tests/support/random_graph.hpp"

#include <numeric>

#include <gtest/gtest-spi.h>

#include "base/failure.hpp"
#include "graft/graft.h"
#include "graph/names.hpp"
#include "tests/support/checks.hpp"

namespace graft::test {
namespace {

/// For the report of a failure.
std::string last_drawn;

int64_t dim() {
    return pick<int64_t>({2, 1, 3, 8, 17, 33});
}

/// Every value has rank three, and is [N, length, C] to a window.
class generator_t {
public:
    random_graph_t generate() {
        const shape_t first = {1 + below(3), dim(), dim()};
        values_ = {{input(first), first}};
        for (int64_t ops = 1 + below(12); ops > 0; --ops) {
            value_t x = below(3) < 2 ? values_.back() : pick(values_);
            (this->*pick<step_t>({&generator_t::elementwise, &generator_t::product,
                                  &generator_t::along_an_axis, &generator_t::view,
                                  &generator_t::window}))(x.id, x.shape);
            values_.push_back(x);
        }
        if (below(3) == 2) g_.op(End, {values_[1 + below(values_.size() - 1)].id});
        if (below(4) == 3)
            g_.per_tensor(Quantize, cast(values_.back().id, dnnl_f32),
                          pick<data_type_t>({dnnl_u8, dnnl_s8}), 0.05F, 3);
        return {g_, needs_stock_};
    }

private:
    struct value_t {
        size_t id;
        shape_t shape;
    };
    using step_t = void (generator_t::*)(size_t &, shape_t &);

    size_t cast(size_t id, data_type_t type) {
        return g_[id].data_type == type ? id : g_.op(TypeCast, {id}, {}, type);
    }

    size_t stored(const shape_t &shape, data_type_t type) {
        if (below(2) == 0)
            return below(2) == 0 ? g_.typed(type, shape) : g_.constant(shape, {}, type);
        shape_t strides(shape.size());
        int64_t stride = 1 + below(2);
        for (const int64_t axis : shuffled_axes(shape.size())) {
            strides[axis] = stride;
            stride = stride * shape[axis] + below(3);
        }
        return below(2) == 0 ? g_.input(shape, strides, type) : g_.constant(shape, strides, type);
    }

    size_t input(const shape_t &shape) {
        if (below(6) < 5) return stored(shape, type_);
        return cast(g_.per_tensor(Dequantize, stored(shape, pick<data_type_t>({dnnl_s8, dnnl_u8})),
                                  dnnl_f32, 1.0F / 256, 7),
                    type_);
    }

    size_t codes(const shape_t &shape) {
        shape_t group = shape;
        group[below(shape.size())] = 1;
        const auto type = pick<data_type_t>({dnnl_u4, dnnl_s4, dnnl_u8, dnnl_s8});
        return g_.grouped(type, shape, group, pick<data_type_t>({no_type, type, dnnl_s32}), type_);
    }

    /// An earlier value of this shape, or a new input that broadcasts to it.
    size_t partner(shape_t shape) {
        if (const value_t other = pick(values_); other.shape == shape) return other.id;
        for (int64_t &size : shape)
            if (below(3) == 2) size = 1;
        return input({shape.begin() + below(shape.size()), shape.end()});
    }

    void elementwise(size_t &id, shape_t &shape) {
        switch (below(4)) {
        case 0: id = g_.op(pick<kind_t>({Abs, Tanh, Sigmoid, HardSwish}), {id}); break;
        case 1: id = g_.op(pick<kind_t>({Add, Maximum, Multiply}), {partner(shape), id}); break;
        case 2: id = g_.op(pick<kind_t>({Minimum, Add}), {id, partner(shape)}); break;
        default:
            id = g_.op(Select, {stored({shape[2]}, dnnl_boolean), g_.op(Tanh, {id}),
                                g_.op(Abs, {input(shape)})});
        }
    }

    void product(size_t &id, shape_t &shape) {
        const int64_t way = below(4);
        if (way < 2) {
            const int64_t depth = std::exchange(shape[2], below(2) == 0 ? shape[2] : dim());
            id = way == 0 ? g_.linear(id, depth, shape[2])
                          : g_.op(MatMul, {id, codes({depth, shape[2]})});
        } else if (way == 2) {
            id = g_.op(Add, {g_.gated_mlp(g_.op(Tanh, {id}), shape[2], dim()), id});
        } else {
            const size_t keys = below(3) == 2 ? codes(shape) : input(shape);
            const size_t scores =
                g_.op(MatMul, {g_.op(Tanh, {id}), keys}, {{attr_t::transpose_b, true}});
            const size_t logits = g_.op(Add, {scores, partner({shape[0], shape[1], shape[1]})});
            id = g_.op(MatMul, {g_.softmax(logits), below(3) == 2 ? codes(shape) : id});
        }
    }

    void along_an_axis(size_t &id, shape_t & /*shape*/) {
        switch (below(type_ == dnnl_f32 ? 5 : 3)) {
        case 0: id = g_.softmax(id); break;
        case 1: id = g_.op(Multiply, {g_.op(Tanh, {id}), g_.reduce(ReduceMax, id)}); break;
        case 2: id = g_.op(RMSNorm, {id}, {{attr_t::epsilon, 0.1F}}); break;
        case 3:
            id = g_.op(SoftMax, {id}, {{attr_t::axis, int64_t{1}}});
            needs_stock_ = true;
            break;
        default:
            id = g_.op(Sigmoid, {g_.op(LogSoftmax, {id}, {{attr_t::axis, int64_t{0}}})});
            needs_stock_ = true;
        }
    }

    void view(size_t &id, shape_t &shape) {
        const int64_t way = below(3);
        if (way < 2) {
            const shape_t order = shuffled_axes(3);
            shape = {shape[order[0]], shape[order[1]], shape[order[2]]};
            id = way == 0 ? g_.transpose(id, order) : g_.reshape(id, shape);
            return;
        }
        const int64_t axis = below(3);
        const value_t other = pick(values_);
        id = g_.op(Concat, {id, other.shape == shape ? other.id : input(shape)},
                   {{attr_t::axis, axis}});
        shape[axis] *= 2;
    }

    void window(size_t &id, shape_t &shape) {
        const bool channels_first = below(2) == 1;
        int64_t &length = shape[channels_first ? 2 : 1], &channels = shape[channels_first ? 1 : 2];
        const int64_t size = 1 + below(3), stride = 1 + below(2);
        attributes_t attributes = {
            {attr_t::strides, shape_t{stride}},
            {attr_t::auto_pad, std::string("SAME_UPPER")},
            {attr_t::data_format, std::string(channels_first ? "NCX" : "NXC")}};
        length = ceil_div(length, stride);
        if (below(3) == 2) {
            attributes[attr_t::kernel] = shape_t{size};
            id = g_.windowed(MaxPool, {id}, 1, attributes);
            return;
        }
        const int64_t groups = pick<int64_t>({1, channels, channels % 2 == 0 ? 2 : 1}),
                      inputs = channels / groups;
        channels = groups == 1 ? dim() : channels;
        attributes[attr_t::groups] = groups;
        id = g_.windowed(Convolution, {id, input({size, inputs, channels}), input({channels})}, 1,
                         attributes);
    }

    data_type_t type_ = pick<data_type_t>({dnnl_f32, dnnl_f32, dnnl_f32, dnnl_bf16, dnnl_f16});
    builder_t g_;
    std::vector<value_t> values_;
    bool needs_stock_ = false;
};

} // namespace

int64_t below(size_t limit) {
    // At RapidCheck's small sizes a range would yield its first few values only.
    return *rc::gen::resize(rc::kNominalSize,
                            rc::gen::inRange<int64_t>(0, static_cast<int64_t>(limit)));
}

shape_t shuffled_axes(size_t rank) {
    shape_t order(rank);
    std::iota(order.begin(), order.end(), 0);
    for (size_t i = 0; i + 1 < rank; ++i)
        std::swap(order[i], order[i + below(rank - i)]);
    return order;
}

void report_on_failure(const graph_file_t &file) {
    std::ostringstream lines;
    const auto write_attribute = [&]<class T>(const T &value) {
        if constexpr (std::is_class_v<T>)
            lines << testing::PrintToString(value);
        else
            lines << value;
    };
    for (const op_t &op : file.ops) {
        lines << name_of(op.kind);
        for (const auto *list : {&op.inputs, &op.outputs})
            for (const logical_tensor_t &tensor : *list)
                lines << (list == &op.outputs ? " -> " : " ") << tensor.id << ':'
                      << name_of(tensor.data_type)
                      << (tensor.ndims < 0
                              ? ""
                              : to_text(dims_of(tensor)) + to_text(strides_of(tensor)));
        for (const auto &[name, value] : op.attributes) {
            lines << ' ' << name_of(name) << '=';
            std::visit(write_attribute, value);
        }
        lines << '\n';
    }
    last_drawn = lines.str();
}

random_graph_t draw_graph() {
    random_graph_t drawn = generator_t().generate();
    report_on_failure(drawn.builder.file());
    return drawn;
}

void check_property(const std::function<void()> &property) {
    const char *cases = std::getenv("GRAFT_TEST_GRAPHS");
    setenv("RC_PARAMS", text("seed=1 max_success=", cases ? cases : "150").c_str(), 0);
    EXPECT_TRUE(rc::check([&] {
        testing::TestPartResultArray failures;
        {
            const testing::ScopedFakeTestPartResultReporter intercept(&failures);
            try {
                property();
            } catch (const dnnl::error &) {
                ADD_FAILURE() << graft_last_error();
            }
        }
        if (failures.size() > 0) RC_FAIL(last_drawn + failures.GetTestPartResult(0).message());
    }));
}

} // namespace graft::test
