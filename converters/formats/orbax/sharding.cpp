#include "converters/formats/orbax/sharding.h"

#include <openssl/evp.h>

#include <algorithm>

#include "converters/containers/python_json.h"
#include "core/base/checked.h"
#include "core/base/text.h"

namespace shardwright::orbax {
namespace {

std::string url_safe_base64(const std::string& text) {
    std::string encoded(4 * divide_up(std::ssize(text), 3) + 1, '\0');
    encoded.resize(EVP_EncodeBlock(reinterpret_cast<unsigned char*>(encoded.data()),
                                   reinterpret_cast<const unsigned char*>(text.data()), static_cast<int>(text.size())));
    std::ranges::replace(encoded, '+', '-');
    std::ranges::replace(encoded, '/', '_');
    return encoded;
}

std::vector<SavedAxis> mesh_of(ValueRef json) {
    const ValueRef names = required_field(json, "axis_names");
    const ValueRef sizes = required_field(json, "shape");
    std::vector<SavedAxis> mesh;
    for (std::size_t axis = 0; axis < names.size(); ++axis) {
        const std::int64_t size = sizes[axis].as_integer();
        if (size < 1 || size > INT32_MAX) throw Error(ErrorKind::damaged, "a mesh cannot be {}", describe(sizes));
        mesh.push_back({std::string(names[axis].as_string()), static_cast<int>(size), 0});
    }
    return mesh;
}

/// An entry is None, a mesh axis, or several of them, which Python writes as a tuple.
std::string spec_entry_text(ValueRef entry) {
    if (!entry.is(ValueKind::list)) return describe(entry);
    std::vector<std::string> axes;
    axes.reserve(entry.size());
    for (std::size_t i = 0; i < entry.size(); ++i) axes.push_back(describe(entry[i]));
    return fmt::format("({}{})", join(axes, ", "), axes.size() == 1 ? "," : "");
}

std::string spec_text(ValueRef spec) {
    std::vector<std::string> entries;
    for (std::size_t i = 0; is_given(spec) && i < spec.size(); ++i) entries.push_back(spec_entry_text(spec[i]));
    return fmt::format("P({})", join(entries, ", "));
}

}  // namespace

Shardings::Shardings(const ByteSource& file) {
    const Value all = read_python_json(file);
    // Each text lists every device of the mesh, and a model has few different ones.
    std::map<std::string_view, std::optional<Sharding>> parsed;
    in_context(file.label(), [&] {
        for (std::size_t i = 0; i < all.size(); ++i) {
            const auto [known, is_new] = parsed.try_emplace(all[i].as_string());
            std::optional<Sharding>& sharding = known->second;
            if (is_new) {
                const Value json = parse_python_json(known->first, file.label());
                if (json.find("axis_names")) sharding = {mesh_of(json), spec_text(json.find("partition_spec"))};
            }
            if (sharding && !sharding->mesh.empty()) by_key_.emplace(all.key(i).as_string(), *sharding);
        }
    });
}

const Sharding* Shardings::find(const std::string& storage_name) const {
    auto found = by_key_.find(url_safe_base64(storage_name));
    if (found == by_key_.end()) found = by_key_.find(storage_name);  // Old releases do not encode the names.
    return found == by_key_.end() ? nullptr : &found->second;
}

}  // namespace shardwright::orbax
