#include "converters/formats/hdf5/library/walk.h"

#include <algorithm>
#include <array>

#include "converters/formats/hdf5/library/values.h"
#include "converters/formats/hdf5/sharded_layout.h"
#include "core/base/text.h"
#include "core/base/units.h"

namespace shardwright::hdf5 {
namespace {

constexpr std::size_t max_depth = 100;
/// Groups that link to one another twice over would give names without end.
constexpr std::size_t max_repeats = 100'000;
constexpr std::string_view attributes_left_out = "HDF5 attributes, apart from strings and numbers at the root";
constexpr std::array entry_attributes{attribute::name, attribute::keys, attribute::tied_to, attribute::value_type};

struct Link {
    std::string name;
    H5L_info_t info;
};

/// In the order of creation if the group records it, and otherwise in natural order.
std::vector<Link> links_in(hid_t group) {
    std::vector<Link> links;
    const auto add = [](hid_t, const char* name, const H5L_info_t* info, void* result) noexcept -> herr_t {
        static_cast<std::vector<Link>*>(result)->push_back({name, *info});
        return 0;
    };
    // Listing crashes libhdf5 1.10 if a link cannot be decoded, whereas a search, here for no likely name, only fails.
    checked(H5Lexists(group, "\x01", H5P_DEFAULT));
    checked(H5Literate(group, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, add, &links));
    if (std::ranges::all_of(links, [](const Link& link) { return link.info.corder_valid; })) {
        std::ranges::sort(links, {}, [](const Link& link) { return link.info.corder; });
    } else {
        std::ranges::sort(links, natural_less, &Link::name);
    }
    return links;
}

std::string value_of(hid_t group, const Link& link) {
    std::string value(link.info.u.val_size, '\0');
    checked(H5Lget_val(group, link.name.c_str(), value.data(), value.size(), H5P_DEFAULT));
    return value;
}

void require_target(hid_t group, const Link& link) {
    const std::string target = value_of(group, link);
    in_context(fmt::format("it is a link to '{}'", printable(target.c_str())),
               [&] { const Handle object(H5Oopen(group, link.name.c_str(), H5P_DEFAULT)); });
}

/// The file and the path in it.
std::pair<std::string, std::string> external_target(hid_t group, const Link& link) {
    const std::string packed = value_of(group, link);
    const char* file = nullptr;
    const char* path = nullptr;
    checked(H5Lunpack_elink_val(packed.data(), packed.size(), nullptr, &file, &path));
    return {file, path};
}

haddr_t address_of(hid_t object) {
    H5O_info_t info{};
    checked(H5Oget_info2(object, &info, H5O_INFO_BASIC));
    return info.addr;
}

}  // namespace

void Walk::add_file(const SharedFile& file) {
    const Lock lock;
    const Handle root = file->open("/");
    read_root_attributes(root);
    ancestors_ = {{file.get(), address_of(root)}};
    visit_members(file, "", root);
}

void Walk::read_root_attributes(hid_t root) {
    const Value layout = attribute_value(root, attribute::version);
    if (layout && (!layout.is(ValueKind::integer) || layout.as_integer() != layout_version)) {
        throw Error(ErrorKind::unsupported, "its {} is {}, and only {} is known. Did a newer Shardwright write it?",
                    attribute::version, describe(layout), layout_version);
    }
    const Value ranks = attribute_value(root, attribute::world_size);
    contents_.is_ours = static_cast<bool>(layout);
    contents_.is_sharded_index = layout && !(ranks.is(ValueKind::integer) && ranks.as_integer() == 0);
    try {
        for (const std::string& name : attribute_names(root)) {
            if (layout && (name == attribute::version || name == attribute::world_size)) continue;
            if (const Value value = attribute_value(root, name)) {
                contents_.checkpoint.metadata[name] =
                    value.is(ValueKind::text) ? std::string(value.as_string()) : describe(value, gibibyte);
            } else {
                omit(contents_.checkpoint.omissions, attributes_left_out, "@" + name);
            }
        }
    } catch (const Error& error) {
        contents_.checkpoint.notices.push_back(
            warning("attributes-unreadable", "Not all attributes can be read: {}.", error.what()));
    }
}

void Walk::visit_members(const SharedFile& file, const std::string& path, hid_t group) {
    if (keys_.size() == max_depth) throw Error(ErrorKind::unsupported, "groups are nested over {} deep", max_depth);
    for (const Link& link : links_in(group)) {
        keys_.push_back({link.name});
        try {
            if (link.info.type == H5L_TYPE_EXTERNAL) {
                const auto [name, inner] = external_target(group, link);
                const SharedFile other = finder_.open(finder_.find(name, file->source()));
                in_context(other->source()->label(), [&, &inner = inner] { visit(other, inner); });
            } else {
                if (link.info.type == H5L_TYPE_SOFT) require_target(group, link);
                visit(file, path + "/" + link.name);
            }
        } catch (const Error& error) {
            const std::vector<std::string>& files = error.place().files;
            faults.push_back(
                {error.what(), name_of(keys_), files.empty() ? std::string(file->source()->label()) : files.front()});
        }
        keys_.pop_back();
        if (repeats_ > max_repeats) {
            throw Error(ErrorKind::unsupported, "links give its objects more than {} further names", max_repeats);
        }
    }
}

void Walk::visit(const SharedFile& file, const std::string& path) {
    const Handle object = file->open(path);
    const Identity identity{file.get(), address_of(object)};
    if (!seen_.try_emplace(identity).second) ++repeats_;
    if (H5Iget_type(object) == H5I_DATASET) {
        visit_dataset(file, path, object, identity);
    } else if (std::ranges::count(ancestors_, identity) > 0) {
        omit(contents_.checkpoint.omissions, "links back to a group that holds them", name_of(keys_),
             Omission::Kind::redundant);
    } else if (H5Iget_type(object) == H5I_GROUP) {
        omit_attributes(object, false);
        ancestors_.push_back(identity);
        try {
            visit_members(file, path, object);
        } catch (const Error&) {
            ancestors_.pop_back();
            throw;
        }
        ancestors_.pop_back();
    }
}

void Walk::visit_dataset(const SharedFile& file, const std::string& path, hid_t id, const Identity& identity) {
    std::optional<std::size_t>& number = seen_[identity];
    if (!number) {
        const auto value_type = contents_.is_ours ? attribute_text(id, attribute::value_type) : std::nullopt;
        if (const Value value = value_type ? value_from(*value_type, stored_value_of(id)) : plain_value_of(id)) {
            contents_.checkpoint.items.push_back(make_item(next_entry(id), value));
            omit_attributes(id, false);
            return;
        }
        Dataset dataset = describe_dataset(file, path, id);
        omit_attributes(id, attribute_text(id, attribute::dtype) == name_of(dataset.type.dtype));
        if (H5Aexists(id, attribute::global_offset) > 0) contents_.has_parts = true;
        number = twin_of(id, dataset).value_or(datasets.size());
        if (number == datasets.size()) datasets.push_back(std::move(dataset));
        if (contents_.is_ours) by_path_.emplace(path, *number);
    }
    tensors.emplace_back(next_entry(id), *number);
}

std::optional<std::size_t> Walk::twin_of(hid_t id, const Dataset& own) const {
    const auto link = contents_.is_ours ? attribute_text(id, attribute::tied_to) : std::nullopt;
    const auto found = link ? by_path_.find("/" + *link) : by_path_.end();
    if (found == by_path_.end()) return std::nullopt;
    // h5py goes by the mappings, so the attribute counts only where they agree.
    const Dataset& twin = datasets[found->second];
    const bool is_same =
        own.mappings && own.mappings == twin.mappings && own.shape == twin.shape && own.type.dtype == twin.type.dtype;
    return is_same ? std::optional(found->second) : std::nullopt;
}

void Walk::omit_attributes(hid_t object, bool is_dtype_used) {
    const auto leave_out = [&](std::string_view name) {
        const std::string full = fmt::format("{}@{}", name_of(keys_), name);
        if (name == "name" && !keys_.empty() && keys_.back().text == "vars") {
            omit(contents_.checkpoint.omissions, "the name of a Keras layer", full, Omission::Kind::redundant);
        } else {
            omit(contents_.checkpoint.omissions, attributes_left_out, full);
        }
    };
    try {
        for (const std::string& name : attribute_names(object)) {
            const bool is_ours = contents_.is_ours && std::ranges::count(entry_attributes, name) > 0;
            if (!is_ours && (name != attribute::dtype || !is_dtype_used)) leave_out(name);
        }
    } catch (const Error&) {
        leave_out("*");  // An attribute of a newer type must not cost the data.
    }
}

Entry Walk::next_entry(hid_t id) {
    Entry entry{name_of(keys_), keys_.size() > 1 ? keys_ : KeyPath(), entries_++};
    if (!contents_.is_ours || keys_.size() > 1) return entry;
    entry.name = attribute_text(id, attribute::name).value_or(entry.name);
    if (const auto keys = attribute_text(id, attribute::keys)) entry.path = parse_keys(*keys);
    // A dataset that was renamed with h5py still has its old keys.
    if (!entry.path.empty() && !entry.name.starts_with(name_of(entry.path) + "#")) {
        entry.rename(std::exchange(entry.name, name_of(entry.path)));
    }
    return entry;
}

}  // namespace shardwright::hdf5
