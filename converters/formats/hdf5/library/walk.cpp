#include "converters/formats/hdf5/library/walk.h"

#include <algorithm>

#include "converters/formats/hdf5/library/values.h"
#include "core/base/text.h"
#include "core/base/units.h"

namespace shardwright::hdf5 {
namespace {

constexpr std::size_t max_depth = 100;
/// Groups that link to one another twice over would give names without end.
constexpr std::size_t max_repeats = 100'000;
constexpr std::string_view attributes_left_out = "HDF5 attributes, apart from strings and numbers at the root";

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
    const Value layout = attribute_value(root, "shardwright_layout");
    if (layout && (!layout.is(ValueKind::integer) || layout.as_integer() != 1)) {
        throw Error(ErrorKind::unsupported, "its shardwright_layout is {}, and only 1 is known", describe(layout));
    }
    contents_.is_sharded_index = static_cast<bool>(layout);
    try {
        for (const std::string& name : attribute_names(root)) {
            if (layout && (name == "shardwright_layout" || name == "world_size")) continue;
            if (const Value value = attribute_value(root, name)) {
                contents_.checkpoint.metadata[name] =
                    value.is(ValueKind::text) ? std::string(value.as_string()) : describe(value, gibibyte);
            } else {
                omit(contents_.checkpoint.omissions, attributes_left_out, "@" + name);
            }
        }
    } catch (const Error& error) {
        contents_.checkpoint.notices.push_back(fmt::format("Not all attributes can be read: {}.", error.what()));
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
            faults.push_back({error.what(), name_of(keys_)});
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
        omit(contents_.checkpoint.omissions, "links back to a group that holds them", name_of(keys_));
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
        if (const Value value = plain_value_of(id)) {
            contents_.checkpoint.items.push_back(make_item(next_entry(), value));
            omit_attributes(id, false);
            return;
        }
        datasets.push_back(describe_dataset(file, path, id));
        number = datasets.size() - 1;
        const Value named = attribute_value(id, "dtype");
        omit_attributes(id, named.is(ValueKind::text) && named.as_string() == name_of(datasets.back().type.dtype));
        if (H5Aexists(id, "global_offset") > 0) contents_.has_parts = true;
    }
    tensors.emplace_back(next_entry(), *number);
}

void Walk::omit_attributes(hid_t object, bool is_dtype_used) {
    const auto leave_out = [&](std::string_view name) {
        omit(contents_.checkpoint.omissions, attributes_left_out, fmt::format("{}@{}", name_of(keys_), name));
    };
    try {
        for (const std::string& name : attribute_names(object)) {
            if (name != "dtype" || !is_dtype_used) leave_out(name);
        }
    } catch (const Error&) {
        leave_out("*");  // An attribute of a newer type must not cost the data.
    }
}

Entry Walk::next_entry() {
    return {name_of(keys_), keys_.size() > 1 ? keys_ : KeyPath(), entries_++};
}

}  // namespace shardwright::hdf5
