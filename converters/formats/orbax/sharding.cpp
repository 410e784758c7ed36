#include "converters/formats/orbax/sharding.h"

#include <fmt/format.h>
#include <openssl/evp.h>

#include <algorithm>

#include "converters/containers/python_json.h"
#include "core/base/checked.h"
#include "core/base/json.h"
#include "core/base/text.h"

namespace shardwright::orbax {
namespace {

using Names = std::vector<std::string>;

/// A writer lists every device for every array.
constexpr std::int64_t max_devices = 1 << 18;

std::vector<SavedAxis> mesh_of(ValueRef json) {
    const ValueRef names = required_field(json, "axis_names");
    const ValueRef sizes = required_field(json, "shape");
    std::vector<SavedAxis> mesh;
    std::int64_t devices = 1;
    for (std::size_t axis = 0; axis < names.size(); ++axis) {
        const std::int64_t size = sizes[axis].as_integer();
        if (size < 1 || size > max_devices / devices || axis == max_axes) {
            throw Error(ErrorKind::damaged, "a mesh cannot be {}: the limits are {} axes and {} devices",
                        describe(sizes), max_axes, max_devices);
        }
        devices *= size;
        mesh.push_back({std::string(names[axis].as_string()), static_cast<int>(size), 0});
    }
    return mesh;
}

/// An entry is None, a mesh axis, or several of them, which Python writes as a tuple.
std::string spec_entry_text(ValueRef entry) {
    if (!entry.is(ValueKind::list)) return describe(entry);
    Names axes;
    axes.reserve(entry.size());
    for (std::size_t i = 0; i < entry.size(); ++i) axes.push_back(describe(entry[i]));
    return fmt::format("({}{})", join(axes, ", "), axes.size() == 1 ? "," : "");
}

Names axes_in(ValueRef entry) {
    if (entry.is(ValueKind::text)) return {std::string(entry.as_string())};
    Names axes(entry.is(ValueKind::list) ? entry.size() : 0);
    for (std::size_t i = 0; i < axes.size(); ++i) axes[i] = entry[i].as_string();
    return axes;
}

Sharding parse_sharding(std::string_view text, const std::string& label) {
    Sharding sharding{{}, {}, "", std::string(text)};
    const Value json = parse_python_json(text, label);
    if (json.find("axis_names")) sharding.mesh = mesh_of(json);
    if (sharding.mesh.empty()) return sharding;
    const ValueRef spec = json.find("partition_spec");
    Names entries;
    for (std::size_t i = 0; is_given(spec) && i < spec.size(); ++i) {
        entries.push_back(spec_entry_text(spec[i]));
        sharding.spec.push_back(axes_in(spec[i]));
    }
    sharding.text = fmt::format("P({}) on {}", join(entries, ", "), layout_text(sharding.mesh));
    return sharding;
}

std::string json_list(Names texts) {
    std::ranges::transform(texts, texts.begin(), json_string);
    return "[" + join(texts, ", ") + "]";
}

std::string spec_entry_json(const Names& axes) {
    if (axes.empty()) return "null";
    return axes.size() == 1 ? json_string(axes.front()) : json_list(axes);
}

std::string devices_json(std::span<const SavedAxis> mesh, int& next_id) {
    if (mesh.empty()) return fmt::format(R"({{"id": {}}})", next_id++);
    Names members(mesh.front().size);
    for (std::string& member : members) member = devices_json(mesh.subspan(1), next_id);
    return "[" + join(members, ", ") + "]";
}

}  // namespace

Sharding Sharding::on(std::vector<SavedAxis> mesh, std::vector<Names> spec) {
    Names names(mesh.size());
    std::vector<int> sizes(mesh.size());
    Names entries(spec.size());
    std::ranges::transform(mesh, names.begin(), &SavedAxis::name);
    std::ranges::transform(mesh, sizes.begin(), &SavedAxis::size);
    std::ranges::transform(spec, entries.begin(), spec_entry_json);
    if (std::ranges::all_of(spec, &Names::empty)) entries.clear();
    int next_id = 0;
    std::string json =
        fmt::format(R"({{"sharding_type": "NamedSharding", "shape": [{}], "axis_names": {}, )"
                    R"("partition_spec": [{}], "device_mesh": {{"mesh": {}}}}})",
                    fmt::join(sizes, ", "), json_list(names), join(entries, ", "), devices_json(mesh, next_id));
    return {std::move(mesh), std::move(spec), "", std::move(json)};
}

std::vector<Names> Sharding::spec_dividing(const Dims& shape) const {
    std::vector<Names> kept(std::min(spec.size(), shape.size()));
    for (std::size_t axis = 0; axis < kept.size(); ++axis) {
        std::int64_t rest = shape[axis];
        for (const std::string& name : spec[axis]) {
            const auto cutter = std::ranges::find(mesh, name, &SavedAxis::name);
            if (cutter == mesh.end() || rest % cutter->size != 0) continue;
            rest /= cutter->size;
            kept[axis].push_back(name);
        }
    }
    return kept;
}

std::string sharding_key(const std::string& storage_name) {
    std::string encoded(4 * divide_up(std::ssize(storage_name), 3) + 1, '\0');
    encoded.resize(EVP_EncodeBlock(reinterpret_cast<unsigned char*>(encoded.data()),
                                   reinterpret_cast<const unsigned char*>(storage_name.data()),
                                   static_cast<int>(storage_name.size())));
    std::ranges::replace(encoded, '+', '-');
    std::ranges::replace(encoded, '/', '_');
    return encoded;
}

Shardings::Shardings(const ByteSource& file) {
    const Value texts = read_python_json(file);
    // Each text lists every device of the mesh, and a model has few different ones.
    std::map<std::string_view, SharedSharding> parsed;
    in_context(file.label(), [&] {
        for (std::size_t i = 0; i < texts.size(); ++i) {
            SharedSharding& sharding = parsed[texts[i].as_string()];
            if (!sharding) {
                sharding = std::make_shared<Sharding>(parse_sharding(texts[i].as_string(), file.label()));
                all_.push_back(sharding);
            }
            by_key_.emplace(texts.key(i).as_string(), sharding);
        }
    });
}

SharedSharding Shardings::find(const std::string& storage_name) const {
    auto found = by_key_.find(sharding_key(storage_name));
    if (found == by_key_.end()) found = by_key_.find(storage_name);  // Old releases do not encode the names.
    return found == by_key_.end() ? nullptr : found->second;
}

}  // namespace shardwright::orbax
