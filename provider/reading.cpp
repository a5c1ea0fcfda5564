#include "provider/reading.hpp"

#include <unordered_map>

#include "base/failure.hpp"

namespace graft::provider {
namespace {

data_type_t type_of(ONNXTensorElementDataType type) {
    switch (type) {
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT: return dnnl_f32;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16: return dnnl_f16;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16: return dnnl_bf16;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64: return dnnl_s64;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32: return dnnl_s32;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8: return dnnl_s8;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8: return dnnl_u8;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT4: return dnnl_s4;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT4: return dnnl_u4;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL: return dnnl_boolean;
    default: return dnnl_data_type_undef;
    }
}

void check(const Ort::Status &status) {
    if (!status.IsOK()) fail(dnnl_runtime_error, status.GetErrorMessage());
}

template <class T>
T single_value(Ort::ConstOpAttr attribute) {
    T value{};
    check(attribute.GetValue(value));
    return value;
}

template <class T>
std::vector<T> listed_values(Ort::ConstOpAttr attribute) {
    std::vector<T> values;
    check(attribute.GetValueArray(values));
    return values;
}

model_node_t::attribute_t tensor_value(Ort::ConstOpAttr attribute) {
    Ort::Value value;
    check(attribute.GetTensorAttributeAsOrtValue(value));
    const Ort::TensorTypeAndShapeInfo info = value.GetTensorTypeAndShapeInfo();
    if (type_of(info.GetElementType()) == dnnl_data_type_undef || info.GetElementCount() != 1)
        return {};
    return read_tensor(value.GetConst()).clone();
}

model_node_t::attribute_t read_attribute(Ort::ConstOpAttr attribute) {
    switch (attribute.GetType()) {
    case ORT_OP_ATTR_INT: return single_value<int64_t>(attribute);
    case ORT_OP_ATTR_FLOAT: return single_value<float>(attribute);
    case ORT_OP_ATTR_STRING: return single_value<std::string>(attribute);
    case ORT_OP_ATTR_INTS: return listed_values<int64_t>(attribute);
    case ORT_OP_ATTR_FLOATS: return listed_values<float>(attribute);
    case ORT_OP_ATTR_TENSOR: return tensor_value(attribute);
    default: return {};
    }
}

std::optional<file_place_t> place_of(Ort::ConstValueInfo info, const std::filesystem::path &model) {
    Ort::ExternalInitializerInfo external(nullptr);
    check(info.GetExternalInitializerInfo(external));
    // A model that came as bytes has no folder.
    if (external == nullptr || model.empty()) return std::nullopt;
    return file_place_t{model.parent_path() / external.GetFilePath(), external.GetFileOffset()};
}

model_value_t read_value(Ort::ConstValueInfo info, const std::filesystem::path &model) {
    model_value_t value{.name = info.GetName()};
    const Ort::ConstTypeInfo type = info.TypeInfo();
    if (type == nullptr || type.GetONNXType() != ONNX_TYPE_TENSOR) return value;

    const Ort::ConstTensorTypeAndShapeInfo tensor = type.GetTensorTypeAndShapeInfo();
    if (tensor.HasShape()) value.dims = tensor.GetShape();
    if (value.rank() <= DNNL_MAX_NDIMS) value.type = type_of(tensor.GetElementType());
    if (value.type != dnnl_data_type_undef && info.IsConstantInitializer()) {
        value.external = place_of(info, model);
        Ort::ConstValue initializer;
        check(info.GetInitializer(initializer));
        value.constant = read_tensor(initializer);
        value.dims = integers_t(value.constant->dims.begin(), value.constant->dims.end());
    }
    return value;
}

class reader_t {
public:
    model_t read(Ort::ConstGraph graph) && {
        path_ = graph.GetModelPath();
        for (const Ort::ConstNode &node : graph.GetNodes())
            add_node(node);
        for (const int output : numbers_of(graph.GetOutputs()))
            model_.values[output].is_output = true;
        if (const Ort::ConstNode outer = graph.GetParentNode(); outer != nullptr)
            model_.enclosing_op = outer.GetOperatorType();
        return std::move(model_);
    }

private:
    void add_node(Ort::ConstNode given) {
        const std::string domain = given.GetDomain();
        const bool is_standard = domain.empty() || domain == "ai.onnx";
        model_node_t node{.name = given.GetName(),
                          .op = (is_standard ? "" : domain + '.') + given.GetOperatorType(),
                          .version = given.GetSinceVersion(),
                          .provider = given.GetEpName(),
                          .inputs = numbers_of(given.GetInputs()),
                          .outputs = numbers_of(given.GetOutputs()),
                          .captures = numbers_of(given.GetImplicitInputs())};
        for (const Ort::ConstOpAttr &attribute : given.GetAttributes())
            node.attributes.emplace(attribute.GetName(), read_attribute(attribute));

        const int index = static_cast<int>(model_.nodes.size());
        for (const auto *list : {&node.inputs, &node.captures})
            for (const int input : *list)
                if (input != absent) model_.values[input].consumers.push_back(index);
        for (const int output : node.outputs) {
            if (output == absent) continue;
            model_.values[output].producer = index;
            if (node.name.empty()) node.name = model_.values[output].name;
        }
        model_.nodes.push_back(std::move(node));
    }

    std::vector<int> numbers_of(const std::vector<Ort::ConstValueInfo> &infos) {
        std::vector<int> numbers(infos.size());
        std::ranges::transform(infos, numbers.begin(), [&](Ort::ConstValueInfo info) {
            if (info == nullptr) return absent;
            const auto [entry, is_new] =
                number_by_name_.emplace(info.GetName(), model_.values.size());
            if (is_new) model_.values.push_back(read_value(info, path_));
            return entry->second;
        });
        return numbers;
    }

    std::filesystem::path path_;
    model_t model_;
    std::unordered_map<std::string, int> number_by_name_;
};

} // namespace

model_t read_model(Ort::ConstGraph graph) {
    return reader_t().read(graph);
}

host_tensor_t read_tensor(Ort::ConstValue value) {
    const Ort::TensorTypeAndShapeInfo info = value.GetTensorTypeAndShapeInfo();
    const size_t rank = info.GetDimensionsCount();
    require(rank <= DNNL_MAX_NDIMS, "a tensor has ", rank, " axes, and Graft takes up to ",
            DNNL_MAX_NDIMS);
    dims_t dims(rank);
    Ort::ThrowOnError(Ort::GetApi().GetDimensions(info, dims.data(), rank));
    return host_tensor_t::borrow(type_of(info.GetElementType()), dims, value.GetTensorRawData());
}

} // namespace graft::provider
