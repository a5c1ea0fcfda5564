// Seeded graphs with shared values, broadcasts and odd strides, against the reference.
#include <numeric>
#include <random>

#include "tests/support/checks.hpp"

namespace graft::test {
namespace {

class generator_t {
public:
    explicit generator_t(unsigned seed) : random_(seed) {}

    builder_t generate() {
        const shape_t first = {1 + below(3), dim(), dim()};
        values_ = {{input(first), first}};
        for (int64_t ops = 2 + below(12); ops > 0; --ops)
            values_.push_back(grow(below(3) > 0 ? values_.back() : pick(values_)));
        if (below(3) == 0) g_.op(End, {values_[1 + below(values_.size() - 1)].id});
        return g_;
    }

private:
    struct value_t {
        size_t id;
        shape_t shape;
    };

    int64_t below(size_t limit) { return static_cast<int64_t>(random_() % limit); }
    int64_t dim() { return pick<int64_t>({2, 3, 8, 17, 33}); }

    template <class T>
    T pick(const std::vector<T> &choices) {
        return choices[below(choices.size())];
    }

    shape_t shuffled_axes(size_t rank) {
        shape_t order(rank);
        std::iota(order.begin(), order.end(), 0);
        std::ranges::shuffle(order, random_);
        return order;
    }

    size_t input(const shape_t &shape) {
        if (below(2) == 0) return below(2) == 0 ? g_.input(shape) : g_.constant(shape);
        shape_t strides(shape.size());
        int64_t stride = 1 + below(2);
        for (const int64_t axis : shuffled_axes(shape.size())) {
            strides[axis] = stride;
            stride = stride * shape[axis] + below(3);
        }
        return g_.input(shape, strides);
    }

    /// An earlier value of this shape, or a new input that broadcasts to it.
    size_t partner(shape_t shape) {
        if (const value_t other = pick(values_); other.shape == shape) return other.id;
        for (int64_t &size : shape)
            if (below(3) == 0) size = 1;
        return input({shape.begin() + below(shape.size()), shape.end()});
    }

    value_t grow(value_t x) {
        auto &[id, shape] = x;
        switch (below(12)) {
        case 0:
        case 1: id = g_.op(pick<kind_t>({Tanh, Sigmoid, Abs, HardSwish}), {id}); break;
        case 2:
        case 3: id = g_.op(pick<kind_t>({Add, Maximum, Multiply}), {partner(shape), id}); break;
        case 4: id = g_.op(Minimum, {id, partner(shape)}); break;
        case 5: {
            const int64_t depth = std::exchange(shape[2], below(2) == 0 ? shape[2] : dim());
            id = g_.linear(id, depth, shape[2]);
            break;
        }
        case 6: id = g_.op(Add, {g_.gated_mlp(id, shape[2], dim()), id}); break;
        case 7:
            id = below(2) == 0 ? g_.softmax(id) : g_.op(Multiply, {id, g_.reduce(ReduceMax, id)});
            break;
        case 8: {
            const shape_t order = shuffled_axes(3);
            shape = {shape[order[0]], shape[order[1]], shape[order[2]]};
            id = g_.transpose(id, order);
            break;
        }
        case 9:
            std::ranges::shuffle(shape, random_);
            id = g_.reshape(id, shape);
            break;
        case 10: {
            const int64_t axis = below(3);
            const value_t other = pick(values_);
            id = g_.op(Concat, {id, other.shape == shape ? other.id : input(shape)},
                       {{attr_t::axis, axis}});
            shape[axis] *= 2;
            break;
        }
        default: {
            const size_t scores = g_.op(MatMul, {id, input(shape)}, {{attr_t::transpose_b, true}});
            id = g_.op(
                MatMul,
                {g_.softmax(g_.op(Add, {scores, partner({shape[0], shape[1], shape[1]})})), id});
        }
        }
        return x;
    }

    std::mt19937 random_;
    builder_t g_;
    std::vector<value_t> values_;
};

TEST(RandomGraphs, MatchTheReferenceInNoMorePartitionsThanStock) {
    const char *wanted = std::getenv("GRAFT_TEST_GRAPHS");
    for (unsigned seed = 0; seed < (wanted ? std::stoul(wanted) : 200); ++seed) {
        SCOPED_TRACE(testing::Message() << "seed " << seed);
        const builder_t g = generator_t(seed).generate();
        expect_right_every_way(g);
        const size_t pieces = runner_t(g.file()).partitions().size();
        const scoped_setting_t stock("GRAFT_BACKENDS", "stock");
        EXPECT_LE(pieces, runner_t(g.file()).partitions().size());
        if (HasFailure()) return;
    }
}

} // namespace
} // namespace graft::test
