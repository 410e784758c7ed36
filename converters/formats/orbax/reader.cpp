#include <algorithm>
#include <set>

#include "converters/containers/python_json.h"
#include "converters/formats/model_folder.h"
#include "converters/formats/orbax/flax.h"
#include "converters/formats/orbax/folders.h"
#include "converters/formats/orbax/orbax.h"
#include "converters/formats/orbax/tree_item.h"
#include "core/base/text.h"
#include "core/checkpoint/value_walk.h"

namespace shardwright::orbax {
namespace {

Error unfinished(const std::string& label) {
    return {ErrorKind::damaged,
            "{} is an unfinished save: Orbax renames this folder when all is written. Open an earlier step.", label};
}

/// What `_CHECKPOINT_METADATA` says. A step has the file, and so has an item that was saved alone.
class SaveRecord {
public:
    /// No value depends on the file, so one that cannot be read is only damage.
    SaveRecord(const Store& folder, Checkpoint& checkpoint) {
        if (!folder.has_file(step_metadata_name)) return;
        try {
            json_ = read_python_json(*checkpoint.files.emplace_back(folder.open(step_metadata_name)));
        } catch (const Error& error) {
            checkpoint.damage.push_back(Damage::of(error));
        }
        // On cloud storage a save has its final name from the start.
        if (!json_.find("commit_timestamp_nsecs").is(ValueKind::none) || folder.has_file(commit_name)) return;
        checkpoint.damage.push_back({fmt::format("{0} is an unfinished save: it has neither a commit time nor {1}. If "
                                                 "you know it to be whole, create an empty {1} there.",
                                                 folder.label(""), commit_name),
                                     {},
                                     DamageKind::unfinished});
    }

    /// The class that saved the item `name`, or with "" the folder itself. Empty if that is not recorded.
    [[nodiscard]] std::string_view handler_of(const std::string& name) const {
        const ValueRef handler = name.empty() ? handlers() : handlers().find(name);
        return handler.is(ValueKind::text) ? handler.as_string() : "";
    }

    [[nodiscard]] std::vector<std::string> item_names() const {
        std::vector<std::string> names;
        for (std::size_t i = 0; handlers().is(ValueKind::dict) && i < handlers().size(); ++i) {
            names.push_back(member_name(handlers(), i));
        }
        return names;
    }

    void add_values(Collector& collector) const {
        for (const char* name : {custom_metadata_key, metrics_key}) {
            const ValueRef value = json_.find(name);
            const bool is_an_item = !handler_of(name).empty();
            if (value.has_members() && value.size() > 0 && !is_an_item) collector.add_value({{name}}, value);
        }
    }

private:
    [[nodiscard]] ValueRef handlers() const { return json_.find("item_handlers"); }

    Value json_;
};

void add_json_item(const ItemPlace& item, Collector& collector) {
    const std::string file = json_file_of(item.folder);
    const Value json = read_python_json(*item.use(file, collector));
    if (!item.name.empty() || !json.is(ValueKind::dict)) {
        collector.add_value({{item.name.empty() ? file : item.name}}, json);
        return;
    }
    for (std::size_t i = 0; i < json.size(); ++i) collector.add_value({{member_name(json, i)}}, json[i]);
}

class FolderReader {
public:
    explicit FolderReader(const Store& folder) : folder_(folder), collector_(folder.label("")) {}

    Checkpoint read() && {
        const auto [parent, name] = folder_.parent();
        if (is_temporary_name(name)) throw unfinished(folder_.label(""));
        const SaveRecord record(folder_, collector_.checkpoint());
        std::string handler(record.handler_of(""));
        if (parent && !folder_.has_file(step_metadata_name)) {
            if (is_temporary_name(parent->parent().second)) throw unfinished(parent->label(""));
            handler = SaveRecord(*parent, collector_.checkpoint()).handler_of(name);
        }
        if (!add_item({folder_, folder_, ""}, handler)) {
            if (!handler.empty()) {
                throw Error(ErrorKind::unsupported, "{} was saved by {}. Only trees and JSON items can be read.",
                            folder_.label(""), printable(handler));
            }
            add_step(record);
        }
        record.add_values(collector_);
        if (folder_.has_file(marker_name)) collector_.checkpoint().files.push_back(folder_.open(marker_name));

        Checkpoint checkpoint = std::move(collector_).finish();
        check_index(checkpoint);
        account_for_other_files(checkpoint);
        return checkpoint;
    }

private:
    /// Returns false if the folder is no item of a kind that we read.
    bool add_item(const ItemPlace& item, std::string_view handler) {
        const ItemKind kind = kind_of_item(item.folder, handler);
        if (kind == ItemKind::tree) add_tree_item(item, collector_);
        if (kind == ItemKind::json) add_json_item(item, collector_);
        return kind != ItemKind::other;
    }

    void add_step(const SaveRecord& record) {
        std::vector<Damage>& damage = collector_.checkpoint().damage;
        for (const std::string& name : folder_.list().folders) {
            try {
                if (is_temporary_name(name)) throw unfinished(folder_.label(name));
                const auto item = folder_.subfolder(name);
                if (item && add_item({folder_, *item, name}, record.handler_of(name))) items_.emplace(name, item);
            } catch (const Error& error) {
                damage.push_back(Damage::of(error));
            }
        }
        for (const std::string& name : record.item_names()) {
            if (folder_.has_folder(name)) continue;
            damage.push_back({fmt::format("{} is missing, although the step was saved with it. To read another item "
                                          "alone, name its folder.",
                                          folder_.label(printable(name))),
                              {},
                              DamageKind::file,
                              {folder_.label(name)}});
        }
        if (!items_.empty()) return;
        if (!damage.empty()) throw Error(ErrorKind::damaged, "{}", damage.front().message);
        throw Error(ErrorKind::unsupported, "{} holds no tree and no JSON item", folder_.label(""));
    }

    /// Files in the opened folder travel along. Whatever else is neither read nor Orbax's own is an omission.
    void account_for_other_files(Checkpoint& checkpoint) const {
        std::set<std::string_view> used;
        for (const SharedSource& file : checkpoint.files) {
            for (std::string_view path = file->name(); used.insert(path).second;) {
                path = path.substr(0, path.rfind('/'));
            }
        }
        const auto is_known = [&](std::string_view path) {
            if (path.ends_with('/')) path.remove_suffix(1);
            return used.contains(path) || is_bookkeeping(path.substr(path.rfind('/') + 1));
        };
        adopt_folder(checkpoint, folder_);
        std::erase_if(checkpoint.side_files, [&](const SharedSource& file) { return is_known(file->name()); });
        for (const auto& [item, folder] : items_) {
            for (const auto* names : {&folder->list().files, &folder->list().folders}) {
                for (const std::string& name : *names) {
                    omit(checkpoint.omissions, "in an item's folder, but no part of the item",
                         fmt::format("{}/{}", item, name));
                }
            }
        }
        for (Omission& omission : checkpoint.omissions) std::erase_if(omission.names, is_known);
        std::erase_if(checkpoint.omissions, [](const Omission& omission) { return omission.names.empty(); });
    }

    const Store& folder_;
    Collector collector_;
    std::map<std::string, std::shared_ptr<const Store>> items_;
};

}  // namespace

bool detect(const Location& location) {
    return checkpoint_folder(location) != nullptr || detect_flax_files(location);
}

Checkpoint open(const Location& location) {
    const std::shared_ptr<const Store> folder = checkpoint_folder(location);
    return folder ? FolderReader(*folder).read() : open_flax_files(location);
}

Checkpoint open_tunix(const Location& location) {
    const Store& folder = *location.folder;
    const auto step =
        std::ranges::find_if(folder.list().folders, [](const auto& name) { return step_number_in(name).has_value(); });
    if (folder.has_file(step_metadata_name) || step == folder.list().folders.end()) return open(location);
    return open({folder.subfolder(*step), ""});
}

}  // namespace shardwright::orbax
