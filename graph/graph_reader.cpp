#include <fstream>
#include <unordered_set>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/failure.hpp"
#include "graph/graph_file.hpp"
#include "graph/names.hpp"

namespace graft {
namespace {

using json_t = nlohmann::json;

constexpr size_t max_file_mebibytes = 128;
constexpr int max_nesting = 16;
// Once parsed, a value takes up to 80 bytes, however few it has in the file. A graph written
// without any spaces has an object or a list in every 29 bytes and a value in every 10, so the
// largest file that is allowed stays under these counts.
constexpr int max_containers = 5'000'000;
constexpr int max_values = 16'000'000;

/// Runs `read`, and puts `place` in front of the message of whatever goes wrong in it.
template <class Read>
auto within(const std::string &place, const Read &read) {
    try {
        return read();
    } catch (const failure_t &failure) {
        fail(dnnl_invalid_arguments, place, ": ", failure.what());
    } catch (const std::bad_alloc &) {
        fail(dnnl_invalid_arguments, place, ": there is not enough memory to read it");
    }
}

void expect(bool is_so, const char *wanted, const json_t &value) {
    require(is_so, "expected ", wanted, ", found ",
            value.is_number_float() ? "fraction" : value.type_name());
}

const json_t::array_t &as_list(const json_t &value) {
    expect(value.is_array(), "a list", value);
    return value.get_ref<const json_t::array_t &>();
}

template <class T>
T convert(const json_t &value) {
    if constexpr (std::is_enum_v<T>) {
        auto name = convert<std::string>(value);
        // As the earliest files spell it.
        if (const size_t at = name.find("Backprop"); at != std::string::npos)
            name.replace(at, 8, "Backward");
        const std::optional<T> parsed = names_t<T>::parse(name);
        if (!parsed) fail(dnnl_invalid_arguments, "unknown name \"", printable(name), '"');
        return *parsed;
    } else if constexpr (std::is_same_v<T, std::string>) {
        expect(value.is_string(), "a string", value);
        return value.get<T>();
    } else if constexpr (std::is_same_v<T, bool>) {
        // The format has 0 and 1 in attributes, and words in its header.
        for (const bool flag : {false, true})
            if (value == flag || value == int{flag} || value == (flag ? "true" : "false"))
                return flag;
        fail(dnnl_invalid_arguments, "neither true nor false");
    } else if constexpr (std::is_same_v<T, float>) {
        expect(value.is_number(), "a number", value);
        return value.get<T>();
    } else if constexpr (std::is_integral_v<T>) {
        expect(value.is_number_integer(), "a whole number", value);
        require(value.is_number_unsigned() ? std::in_range<T>(value.get<uint64_t>())
                                           : std::in_range<T>(value.get<int64_t>()),
                "out of range");
        return value.get<T>();
    } else {
        T list;
        for (const json_t &element : as_list(value))
            list.push_back(convert<typename T::value_type>(element));
        return list;
    }
}

template <class Read>
auto read_field(const json_t &object, const char *name, const Read &read) {
    expect(object.is_object(), "an object", object);
    require(object.contains(name), name, " is missing");
    return within(name, [&] { return read(object[name]); });
}

template <class T>
T field(const json_t &object, const char *name) {
    return read_field(object, name, convert<T>);
}

const json_t::array_t &list_field(const json_t &object, const char *name) {
    return *read_field(object, name, [](const json_t &value) { return &as_list(value); });
}

logical_tensor_t read_tensor(const json_t &entry) {
    const auto shape = field<std::vector<int64_t>>(entry, "shape");
    auto strides = field<std::vector<int64_t>>(entry, "stride");
    require(shape.size() <= DNNL_MAX_NDIMS, "shape: more than ", DNNL_MAX_NDIMS, " dims");
    const std::vector unknown = {DNNL_GRAPH_UNKNOWN_DIM};
    const bool has_rank = shape != unknown;
    if (!has_rank || strides == unknown || strides.empty())
        strides.assign(shape.size(), unknown[0]);
    require(strides.size() == shape.size(), "stride: ", strides.size(), " values for ",
            shape.size(), " dims");
    for (size_t axis = 0; axis < shape.size(); ++axis) {
        require(shape[axis] >= 0 || shape[axis] == unknown[0], "shape: a dim is ", shape[axis],
                "; an unknown one is ", unknown[0]);
        require(strides[axis] >= 0 || strides[axis] == unknown[0], "stride: one is ",
                strides[axis]);
    }

    logical_tensor_t tensor{.id = field<size_t>(entry, "id"),
                            .ndims = has_rank ? static_cast<int>(shape.size()) : -1,
                            .data_type = field<data_type_t>(entry, "dtype"),
                            .property = field<dnnl_graph_tensor_property_t>(entry, "property_type"),
                            .layout_type = field<dnnl_graph_layout_type_t>(entry, "layout_type")};
    std::ranges::fill(tensor.dims, DNNL_GRAPH_UNKNOWN_DIM);
    std::ranges::fill(tensor.layout.strides, DNNL_GRAPH_UNKNOWN_DIM);
    std::ranges::copy(shape, tensor.dims);
    std::ranges::copy(strides, tensor.layout.strides);
    // A file does not say which opaque layout was meant.
    if (tensor.layout_type == dnnl_graph_layout_type_opaque)
        tensor.layout_type = dnnl_graph_layout_type_any;
    return tensor;
}

std::vector<logical_tensor_t> read_tensors(const json_t &op, const char *name) {
    std::vector<logical_tensor_t> tensors;
    for (const json_t &entry : list_field(op, name))
        tensors.push_back(
            within(text(name, '[', tensors.size(), ']'), [&] { return read_tensor(entry); }));
    return tensors;
}

attribute_t read_attribute(const json_t &entry) {
    const auto type = field<std::string>(entry, "type");
    if (type == "f32") return field<float>(entry, "value");
    if (type == "s64") return field<int64_t>(entry, "value");
    if (type == "bool") return field<bool>(entry, "value");
    if (type == "string") return field<std::string>(entry, "value");
    if (type == "f32[]") return field<std::vector<float>>(entry, "value");
    require(type == "s64[]", "unknown type \"", printable(type), '"');
    return field<std::vector<int64_t>>(entry, "value");
}

void read_details(const json_t &entry, op_t &op) {
    op.inputs = read_tensors(entry, "inputs");
    op.outputs = read_tensors(entry, "outputs");
    if (!entry.contains("attrs")) return;
    within("attrs", [&] {
        expect(entry["attrs"].is_object(), "an object", entry["attrs"]);
        for (const auto &item : entry["attrs"].items()) {
            if (item.key() == "partition_id" || item.key() == "backend") continue;
            const auto name = convert<attr_t>(item.key());
            op.attributes[name] = within(item.key(), [&] { return read_attribute(item.value()); });
        }
    });
}

op_t read_op(const json_t &entry, size_t position) {
    op_t op = within(text("graph[", position, ']'), [&] {
        const auto id = field<size_t>(entry, "id");
        return within(text("op ", id), [&] {
            return op_t{.id = id,
                        .kind = field<kind_t>(entry, "kind"),
                        .name = field<std::string>(entry, "name")};
        });
    });
    within(text(op), [&] { read_details(entry, op); });
    return op;
}

/// Bounds the nesting and the counts before they take memory. oneDNN writes an infinite attribute
/// as `inf`, which is no JSON, so that becomes a number too large for f32.
std::string screened(std::string_view contents) {
    std::string result;
    int depth = 0;
    int containers = 0;
    int commas = 0;
    bool in_string = false;
    for (size_t i = 0; i < contents.size(); ++i) {
        const char next = contents[i];
        if (!in_string && contents.substr(i, 3) == "inf") {
            result += "1e39";
            i += 2;
            continue;
        }
        result += next;
        if (next == '"') in_string = !in_string;
        if (in_string && next == '\\' && ++i < contents.size()) result += contents[i];
        if (in_string) continue;
        if (next == '[' || next == '{') {
            require(++depth <= max_nesting, "nested more than ", max_nesting, " deep");
            require(++containers <= max_containers, "more than ", max_containers,
                    " objects and lists");
        }
        if (next == ']' || next == '}') --depth;
        if (next == ',') require(++commas <= max_values, "more than ", max_values, " values");
    }
    return result;
}

json_t parse_json(std::string_view contents) {
    require(contents.find('\0') == std::string_view::npos,
            "not UTF-8 text; if it is UTF-16, save it as UTF-8");
    try {
        return json_t::parse(screened(contents));
    } catch (const json_t::exception &error) {
        // Without the library's number in front, and the raw bytes that it quotes at the end.
        const std::string_view message = error.what();
        const size_t begin = message.find(' ') + 1;
        fail(dnnl_invalid_arguments,
             "not JSON: ", message.substr(begin, message.find("; last read") - begin));
    }
}

} // namespace

graph_file_t parse_graph(std::string_view contents) {
    const json_t top = parse_json(contents);
    graph_file_t file;
    std::unordered_set<size_t> ids;
    for (const json_t &entry : list_field(top, "graph")) {
        const op_t &op = file.ops.emplace_back(read_op(entry, file.ops.size()));
        require(ids.insert(op.id).second, op, ": id: an earlier op has the same");
    }
    file.settings.engine_kind = field<dnnl_engine_kind_t>(top, "engine_kind");
    file.settings.fpmath = field<dnnl_fpmath_mode_t>(top, "fpmath_mode");
    if (constexpr const char *name = "fpmath_mode_apply_to_int"; top.contains(name))
        file.settings.fpmath_applies_to_int = field<bool>(top, name);
    return file;
}

graph_file_t read_graph(const std::filesystem::path &path) {
    return within(printable(path.string()), [&] {
        std::ifstream in(path, std::ios::binary);
        require(in.is_open() && !is_directory(path), "cannot open the file");
        // In pieces, since a pipe does not tell its size.
        std::string contents;
        for (std::array<char, 1 << 16> piece{}; in.read(piece.data(), piece.size()).gcount() > 0;) {
            contents.append(piece.data(), in.gcount());
            require(contents.size() <= max_file_mebibytes << 20, "larger than ", max_file_mebibytes,
                    " MiB");
        }
        return parse_graph(contents);
    });
}

} // namespace graft
