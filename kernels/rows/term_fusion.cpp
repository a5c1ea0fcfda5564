#include "kernels/rows/term_fusion.hpp"

namespace graft {
namespace {

class term_fuser_t {
public:
    using definition_t = program_builder_t::definition_t;

    term_fuser_t(program_builder_t::terms_t &terms, const indices_t &stored)
        : terms_(terms), uses_(terms.size(), 0) {
        for (const int term : stored)
            ++uses_[term];
        for (const definition_t &term : terms)
            for (const int input : term.operands.inputs)
                if (input >= 0) ++uses_[input];
    }

    /// x * sigmoid(x)
    void fuse_swish(definition_t &product) {
        for (const int side : {0, 1}) {
            const int gate = product.operands.inputs[side];
            const int x = product.operands.inputs[1 - side];
            if (!is_private(gate, "sigmoid") || terms_[gate].operands.inputs[0] != x) continue;
            return absorb(product, gate, "swish", {x, -1, -1});
        }
    }

    /// x / y * z, as a spelled-out norm applies its statistic and then its gain.
    void fuse_gain(definition_t &product) {
        for (const int side : {0, 1}) {
            const int scaled = product.operands.inputs[side];
            const int gain = product.operands.inputs[1 - side];
            if (!is_private(scaled, "divide_by_row")) continue;
            const auto &inner = terms_[scaled].operands.inputs;
            return absorb(product, scaled, "divide_by_row_and_multiply",
                          {inner[0], inner[1], gain});
        }
    }

    /// x * y + z
    void fuse_multiply_add(definition_t &sum) {
        for (const int side : {1, 0}) {
            const int product = sum.operands.inputs[side];
            const int addend = sum.operands.inputs[1 - side];
            if (!is_private(product, "multiply")) continue;
            const auto &factors = terms_[product].operands.inputs;
            return absorb(sum, product, "multiply_add", {factors[0], factors[1], addend});
        }
    }

    /// relu(x + y), as after a bias or a residual.
    void fuse_add_relu(definition_t &relu) {
        const int sum = relu.operands.inputs[0];
        if (!is_private(sum, "add")) return;
        const auto &addends = terms_[sum].operands.inputs;
        absorb(relu, sum, "add_relu", {addends[0], addends[1], -1});
    }

    /// mean(x * x)
    void fuse_mean_square(definition_t &mean) {
        const int product = mean.operands.inputs[0];
        if (!is_private(product, "multiply")) return;
        const auto &factors = terms_[product].operands.inputs;
        if (factors[0] == factors[1])
            absorb(mean, product, "reduce_mean_square", {factors[0], -1, -1});
    }

private:
    /// Whether that operation computes the term, and just one other term needs it.
    bool is_private(int term, std::string_view operation) const {
        return terms_[term].is(operation) && uses_[term] == 1;
    }

    void absorb(definition_t &outer, int inner, std::string_view operation,
                const std::array<int, 3> &inputs) {
        terms_[inner].is_implied = true;
        outer.operation = simd::find_operation(operation);
        std::ranges::copy(inputs, outer.operands.inputs);
    }

    program_builder_t::terms_t &terms_;
    indices_t uses_;
};

} // namespace

void fuse_terms(program_builder_t::terms_t &terms, const indices_t &stored, bool on_tiles) {
    term_fuser_t fuser(terms, stored);
    for (program_builder_t::definition_t &term : terms) {
        if (term.is("multiply")) {
            fuser.fuse_swish(term);
            if (term.is("multiply")) fuser.fuse_gain(term);
        } else if (term.is("add")) {
            fuser.fuse_multiply_add(term);
        } else if (term.is("relu")) {
            fuser.fuse_add_relu(term);
        } else if (term.is("reduce_mean")) {
            fuser.fuse_mean_square(term);
        } else if (term.is("divide")) {
            // A lone division stays correctly rounded. Others have a rounded operand already.
            const bool divisor_is_computed = terms[term.operands.inputs[1]].external < 0;
            if (on_tiles || divisor_is_computed)
                term.operation = simd::find_operation("divide_by_row");
        }
    }
}

} // namespace graft
