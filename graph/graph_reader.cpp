#include <fstream>

#include <nlohmann/json.hpp>

#include "base/failure.hpp"
#include "graph/graph_file.hpp"
#include "graph/names.hpp"

namespace graft {
namespace {

using json_t = nlohmann::json;

/// Runs `read`, and puts `place` in front of the message of whatever goes wrong in it.
template <class Read>
auto within(const std::string &place, const Read &read) {
    try {
        return read();
    } catch (const std::exception &error) {
        fail(dnnl_invalid_arguments, place, ": ", error.what());
    }
}

template <class T>
T convert(const json_t &value) {
    if constexpr (std::is_enum_v<T>) {
        const std::optional<T> parsed = names_t<T>::parse(value.get<std::string>());
        if (!parsed) fail(dnnl_invalid_arguments, "unknown name ", value.dump());
        return *parsed;
    } else if constexpr (std::is_same_v<T, std::vector<int64_t>>) {
        T list;
        for (const json_t &element : value.get_ref<const json_t::array_t &>())
            list.push_back(convert<int64_t>(element));
        return list;
    } else {
        require(!std::is_integral_v<T> || value.is_number_integer(), "not a whole number");
        return value.get<T>();
    }
}

template <class T>
T field(const json_t &object, const char *name) {
    return within(name, [&] { return convert<T>(object.at(name)); });
}

logical_tensor_t read_tensor(const json_t &entry) {
    const auto shape = field<std::vector<int64_t>>(entry, "shape");
    auto strides = field<std::vector<int64_t>>(entry, "stride");
    require(shape.size() <= DNNL_MAX_NDIMS, "shape: more than ", DNNL_MAX_NDIMS, " dims");
    const bool has_rank = shape != std::vector{DNNL_GRAPH_UNKNOWN_DIM};
    if (strides.size() != shape.size()) strides.assign(shape.size(), DNNL_GRAPH_UNKNOWN_DIM);

    logical_tensor_t tensor{.id = field<size_t>(entry, "id"),
                            .ndims = has_rank ? static_cast<int>(shape.size()) : -1,
                            .data_type = field<data_type_t>(entry, "dtype"),
                            .property = field<dnnl_graph_tensor_property_t>(entry, "property_type"),
                            .layout_type = field<dnnl_graph_layout_type_t>(entry, "layout_type")};
    std::ranges::fill(tensor.dims, DNNL_GRAPH_UNKNOWN_DIM);
    std::ranges::fill(tensor.layout.strides, DNNL_GRAPH_UNKNOWN_DIM);
    std::ranges::copy(shape, tensor.dims);
    std::ranges::copy(strides, tensor.layout.strides);
    return tensor;
}

std::vector<logical_tensor_t> read_tensors(const json_t &op, const char *name) {
    std::vector<logical_tensor_t> tensors;
    for (const json_t &entry : op.at(name))
        tensors.push_back(
            within(text(name, '[', tensors.size(), ']'), [&] { return read_tensor(entry); }));
    return tensors;
}

attribute_t read_attribute(const json_t &entry) {
    const auto type = field<std::string>(entry, "type");
    if (type == "f32") return field<float>(entry, "value");
    if (type == "s64") return field<int64_t>(entry, "value");
    if (type == "bool") return field<int64_t>(entry, "value") != 0;
    if (type == "string") return field<std::string>(entry, "value");
    if (type == "f32[]") return field<std::vector<float>>(entry, "value");
    require(type == "s64[]", "unknown type ", type);
    return field<std::vector<int64_t>>(entry, "value");
}

op_t read_op(const json_t &entry) {
    op_t op{.id = field<size_t>(entry, "id"),
            .kind = field<kind_t>(entry, "kind"),
            .name = field<std::string>(entry, "name"),
            .inputs = read_tensors(entry, "inputs"),
            .outputs = read_tensors(entry, "outputs")};
    const json_t attributes = entry.value("attrs", json_t::object());
    for (const auto &item : attributes.items()) {
        if (item.key() == "partition_id" || item.key() == "backend") continue;
        within(item.key(),
               [&] { op.attributes[convert<attr_t>(item.key())] = read_attribute(item.value()); });
    }
    return op;
}

} // namespace

graph_file_t read_graph(const std::filesystem::path &path) {
    return within(path.string(), [&] {
        std::ifstream in(path);
        require(in.is_open(), "cannot open the file");
        const json_t top = json_t::parse(in);
        graph_file_t file;
        file.settings.engine_kind = field<dnnl_engine_kind_t>(top, "engine_kind");
        file.settings.fpmath = field<dnnl_fpmath_mode_t>(top, "fpmath_mode");
        if (constexpr const char *name = "fpmath_mode_apply_to_int"; top.contains(name)) {
            const auto flag = field<std::string>(top, name);
            require(flag == "true" || flag == "false", name, ": neither true nor false");
            file.settings.fpmath_applies_to_int = flag == "true";
        }
        for (const json_t &entry : top.at("graph"))
            file.ops.push_back(
                within(text("graph[", file.ops.size(), ']'), [&] { return read_op(entry); }));
        return file;
    });
}

} // namespace graft
