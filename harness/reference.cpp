#include "harness/reference.hpp"

#include <algorithm>

#include "harness/reference_parts.hpp"

namespace graft::harness {

arrays_t evaluate(std::vector<op_t> ops, arrays_t inputs, bool rounds_all,
                  const observer_t &observe) {
    for (const op_t &op : ops)
        for (const auto *list : {&op.inputs, &op.outputs})
            for (const logical_tensor_t &tensor : *list)
                if (tensor.data_type == dnnl_f8_e4m3 || tensor.data_type == dnnl_f8_e5m2)
                    fail(dnnl_unimplemented, "the reference lacks 8-bit floats");

    const std::vector<op_t> all_ops = ops;
    arrays_t known = std::move(inputs), results;
    std::map<size_t, int> reads_left;
    for (const op_t &op : ops)
        for (const logical_tensor_t &input : op.inputs)
            ++reads_left[input.id];
    const auto rounded = [](const logical_tensor_t &tensor, array_t array) {
        for (double &value : array.values)
            value = rounded_to(tensor.data_type, value);
        return array;
    };

    while (!ops.empty()) {
        const auto ready = std::ranges::find_if(ops, [&](const op_t &op) {
            return std::ranges::all_of(op.inputs,
                                       [&](const auto &input) { return known.contains(input.id); });
        });
        require(ready != ops.end(), "the reference lacks an input of ", ops[0]);
        op_t op = std::move(*ready);
        ops.erase(ready);

        if (op.kind == kind_t::End) {
            results[op.inputs[0].id] = rounded(op.inputs[0], known.at(op.inputs[0].id));
        } else {
            std::vector<const array_t *> operands;
            operands.reserve(op.inputs.size());
            for (const logical_tensor_t &input : op.inputs)
                operands.push_back(&known.at(input.id));
            op = as_meant(std::move(op), all_ops, operands);
            std::vector<array_t> outputs = evaluate(op, operands);
            if (observe) observe(op, outputs);
            for (size_t i = 0; i < op.outputs.size(); ++i) {
                const bool is_result = reads_left[op.outputs[i].id] == 0;
                if (is_result || rounds_all)
                    outputs[i] = rounded(op.outputs[i], std::move(outputs[i]));
                (is_result ? results : known)[op.outputs[i].id] = std::move(outputs[i]);
            }
        }
        for (const logical_tensor_t &input : op.inputs)
            if (--reads_left[input.id] == 0) known.erase(input.id);
    }
    return results;
}

double tolerance_for(const graph_file_t &file, const logical_tensor_t &result,
                     const array_t &expected) {
    const dnnl_fpmath_mode_t mode = file.settings.fpmath;
    double tolerance = mode == dnnl_fpmath_mode_strict ? 0
                       : mode == dnnl_fpmath_mode_any
                           ? 3e-2
                           : tolerance_for(mode == dnnl_fpmath_mode_bf16 ? dnnl_bf16 : dnnl_f16);

    std::map<size_t, const op_t *> unvisited_producers;
    for (const op_t &op : file.ops)
        for (const logical_tensor_t &output : op.outputs)
            unvisited_producers[output.id] = &op;
    std::vector<logical_tensor_t> pending = {result};
    while (!pending.empty()) {
        const logical_tensor_t tensor = pending.back();
        pending.pop_back();
        const auto producer = unvisited_producers.extract(tensor.id);
        if (producer.empty()) continue;
        tolerance = std::max(tolerance, tolerance_for(tensor.data_type));
        const std::vector<logical_tensor_t> &inputs = producer.mapped()->inputs;
        pending.insert(pending.end(), inputs.begin(), inputs.end());
    }
    return std::max(tolerance, tolerance_for(result.data_type, expected));
}

} // namespace graft::harness
