#include "core/engine/writer.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "converters/formats/hdf5/blueprint.h"
#include "converters/formats/hdf5/hdf5.h"
#include "converters/formats/hdf5/sharded_layout.h"
#include "converters/formats/plain_entries.h"
#include "core/base/error.h"
#include "core/base/text.h"

namespace shardwright::hdf5 {
namespace {

constexpr std::string_view title = "HDF5";
constexpr std::size_t most_axes = 32;

/// The names of a file's datasets. Each is its entry's name wherever HDF5 allows that.
class Links {
public:
    explicit Links(std::span<const Entry* const> entries) {
        for (const Entry* entry : entries) taken_.insert(entry->name);
    }

    std::string for_entry(const std::string& name) {
        if (!name.empty() && name != "." && name.find('/') == std::string::npos) return name;
        std::string link = name.empty() ? "%" : "";
        for (const char c : name) link += c == '/' || name == "." ? fmt::format("%{:02X}", c) : std::string(1, c);
        return unused(std::move(link));
    }

    /// For a rank's second and further boxes of one tensor.
    std::string for_part(const std::string& link, int number) { return unused(fmt::format("{}@{}", link, number)); }

private:
    std::string unused(std::string link) {
        while (!taken_.insert(link).second) link += '~';
        return link;
    }

    std::unordered_set<std::string> taken_;
};

void require_few_axes(const Tensor& tensor) {
    if (tensor.shape.size() <= most_axes) return;
    throw Error(ErrorKind::unsupported, "HDF5 cannot hold '{}': it has {} axes, and the limit is {}. --exclude it.",
                tensor.name, tensor.shape.size(), most_axes);
}

/// A dataset of the index.
struct Member {
    const Entry* entry;
    std::optional<std::size_t> tensor;
    Value value = {};
    std::string link = {};
};

/// A dataset of a rank's file.
struct RankFilePart {
    std::size_t tensor;
    std::size_t shard;
};

/// The files' structure is made twice, once for the offsets and once to be written, so that it is not kept in memory.
class Hdf5Writer final : public Writer {
public:
    Hdf5Writer(const Checkpoint& checkpoint, const Placement& placement, bool is_folder)
        : checkpoint_(checkpoint), parts_(is_folder ? placement.ranks : 0), tensors_(checkpoint.tensors.size()) {
        plan_.is_folder = is_folder;
        plan_.tensors.resize(tensors_.size());
        const auto can_hold = [](const Entry&, ValueRef value) { return !value_type_of(value).empty(); };
        values_ = plain_values(checkpoint, title, can_hold, plan_);
        const std::vector<const Entry*> entries = list_members();
        require_usable_names(entries, title);
        notice_lost_classes(entries, title, plan_.notices);
        plan_root_attributes();
        plan_datasets(placement, Links(entries));
        for (std::size_t file = 0; file <= parts_.size(); ++file) plan_file(file);
    }

    [[nodiscard]] const Plan& plan() const override { return plan_; }

    void finish(const OutputFiles& files, const Receipts& /*receipts*/, Progress& progress) const override {
        for (std::size_t file = 0; file <= parts_.size(); ++file) {
            progress.throw_if_cancelled();
            const BuiltFile built = build(file);
            if (built.image.size != plan_.files[file].size || built.offsets != offsets_[file]) {
                throw Error(ErrorKind::io, "libhdf5 did not lay {} out as it had planned", plan_.files[file].name);
            }
            for (const auto& [offset, bytes] : built.image.stretches) files[file].write(offset, bytes);
        }
    }

private:
    struct TensorLinks {
        std::string whole;
        /// The link of each shard in its rank's file, or "" if that is `whole`. None if the index has the elements.
        std::vector<std::string> parts;
        std::optional<std::size_t> tied_to;
    };

    std::vector<const Entry*> list_members() {
        for (std::size_t i = 0; i < tensors_.size(); ++i) members_.push_back({&checkpoint_.tensors[i], i});
        for (const PlainValue& value : values_) members_.push_back({&value, std::nullopt, value.value});
        std::ranges::stable_sort(members_, {}, [](const Member& member) { return member.entry->position; });
        std::vector<const Entry*> entries(members_.size());
        std::ranges::transform(members_, entries.begin(), &Member::entry);
        return entries;
    }

    void plan_root_attributes() {
        root_ = {{attribute::version, layout_version}, {attribute::world_size, std::ssize(parts_)}};
        for (const auto& [key, text] : checkpoint_.metadata) {
            const bool is_ours = key == attribute::version || key == attribute::world_size;
            if (!is_ours && !key.empty() && is_clean_text(key) && is_clean_text(text)) {
                root_.emplace_back(key, text);
            } else {
                omit(plan_.omissions, "header metadata that cannot be an HDF5 attribute", key);
            }
        }
    }

    void plan_datasets(const Placement& placement, Links links) {
        std::unordered_map<const TensorSource*, std::size_t> first_users;
        for (Member& member : members_) {
            member.link = links.for_entry(member.entry->name);
            if (!member.tensor) continue;
            const std::size_t i = *member.tensor;
            const Tensor& tensor = checkpoint_.tensors[i];
            require_few_axes(tensor);
            tensors_[i].whole = member.link;
            if (volume(tensor.shape) == 0) continue;
            const std::size_t first = first_users.try_emplace(tensor.source.get(), i).first->second;
            const Tensor& twin = checkpoint_.tensors[first];
            if (parts_.empty() || tensor.shape.empty()) {
                const int rank = parts_.empty() ? unknown_rank : placement.tensors[i].front().rank;
                plan_.tensors[i] = {{Box::whole(tensor.shape), rank, parts_.size()}};
            } else if (first != i && tensor.source && twin.dtype == tensor.dtype && twin.shape == tensor.shape) {
                tensors_[i].tied_to = first;
            } else {
                plan_parts(i, placement.tensors[i], links);
            }
        }
    }

    void plan_parts(std::size_t tensor, const std::vector<RankBox>& boxes, Links& links) {
        TensorLinks& own = tensors_[tensor];
        std::vector<std::string> numbered{""};
        std::unordered_map<int, int> counts;
        for (const auto& [box, rank] : boxes) {
            if (volume(box.shape) == 0) continue;
            const int number = counts[rank]++;
            if (number == std::ssize(numbered)) numbered.push_back(links.for_part(own.whole, number));
            parts_.at(rank).push_back({tensor, own.parts.size()});
            own.parts.push_back(numbered[number]);
            plan_.tensors[tensor].push_back({box, rank, static_cast<std::size_t>(rank)});
        }
    }

    void plan_file(std::size_t file) {
        BuiltFile built = build(file);
        const bool is_index = file == parts_.size();
        plan_.files.push_back({is_index ? index_name : rank_file_name(static_cast<int>(file)), built.image.size});
        for (std::size_t i = 0; i < built.offsets.size(); ++i) {
            if (built.offsets[i] == 0) continue;
            const RankFilePart part = is_index ? RankFilePart{members_[i].tensor.value_or(0), 0} : parts_[file][i];
            plan_.tensors[part.tensor][part.shard].offset = built.offsets[i];
        }
        offsets_.push_back(std::move(built.offsets));
    }

    [[nodiscard]] BuiltFile build(std::size_t file) const {
        if (file == parts_.size()) {
            return build_file({root_, members_.size(), [&](std::size_t i) { return blueprint_of(members_[i]); }});
        }
        return build_file({{}, parts_[file].size(), [&](std::size_t i) { return blueprint_of(parts_[file][i]); }});
    }

    [[nodiscard]] const std::string& link_of(const RankFilePart& part) const {
        const TensorLinks& links = tensors_[part.tensor];
        return links.parts[part.shard].empty() ? links.whole : links.parts[part.shard];
    }

    [[nodiscard]] DatasetBlueprint blueprint_of(const RankFilePart& part) const {
        const Tensor& tensor = checkpoint_.tensors[part.tensor];
        const Box& box = plan_.tensors[part.tensor][part.shard].box;
        Attributes attributes{{attribute::dtype, std::string(name_of(tensor.dtype))},
                              {attribute::global_shape, tensor.shape},
                              {attribute::global_offset, box.origin}};
        return {link_of(part), std::move(attributes), {}, tensor.dtype, box.shape};
    }

    [[nodiscard]] DatasetBlueprint blueprint_of(const Member& member) const {
        const Entry& entry = *member.entry;
        DatasetBlueprint dataset{member.link, {}, member.value};
        Attributes& attributes = dataset.attributes;
        if (member.link != entry.name) attributes.emplace_back(attribute::name, entry.name);
        if (keys_text(entry.keys()) != keys_text({{entry.name}})) {
            attributes.emplace_back(attribute::keys, keys_text(entry.path));
        }
        if (!member.tensor) {
            attributes.emplace_back(attribute::value_type, std::string(value_type_of(member.value)));
            return dataset;
        }
        const std::size_t holder = tensors_[*member.tensor].tied_to.value_or(*member.tensor);
        dataset.dtype = checkpoint_.tensors[holder].dtype;
        dataset.shape = checkpoint_.tensors[holder].shape;
        attributes.emplace_back(attribute::dtype, std::string(name_of(dataset.dtype)));
        if (holder != *member.tensor) attributes.emplace_back(attribute::tied_to, tensors_[holder].whole);
        for (std::size_t i = 0; i < tensors_[holder].parts.size(); ++i) {
            const PlannedShard& shard = plan_.tensors[holder][i];
            dataset.sources.push_back({rank_file_name(shard.rank), link_of({holder, i}), shard.box});
        }
        return dataset;
    }

    const Checkpoint& checkpoint_;
    Plan plan_;
    Attributes root_;
    std::vector<PlainValue> values_;
    std::vector<Member> members_;
    std::vector<std::vector<RankFilePart>>
        parts_;  ///< By rank. The plan's files are those of the ranks, and then the index.
    std::vector<TensorLinks> tensors_;
    std::vector<std::vector<std::int64_t>> offsets_;  ///< By file.
};

}  // namespace

#ifndef SHARDWRIGHT_HAS_HDF5
BuiltFile build_file(const FileBlueprint& /*blueprint*/) {
    throw Error(ErrorKind::unsupported,
                "HDF5 cannot be written, since Shardwright was built without libhdf5. Install it (libhdf5-dev on "
                "Debian) and build again.");
}
#endif

std::unique_ptr<Writer> make_writer(const Checkpoint& checkpoint, const WriteOptions& options) {
    const std::string suffix = options.target.extension().string();
    if (suffix == ".keras") {
        throw Error(ErrorKind::usage, "{} is named like a Keras archive, which cannot be written. Name a folder.",
                    options.target.string());
    }
    const bool is_folder = std::ranges::count(file_suffixes, suffix) == 0;
    const Placement& placement = options.placement ? *options.placement : place_as_stored(checkpoint);
    const auto has_spec = [](const std::optional<TensorSpec>& spec) { return spec.has_value(); };
    if (!is_folder && placement.ranks > 1 && std::ranges::any_of(placement.specs, has_spec)) {
        throw Error(ErrorKind::usage, "{} names one file, but a layout needs one for each rank. Name a folder.",
                    options.target.string());
    }
    return std::make_unique<Hdf5Writer>(checkpoint, placement, is_folder);
}

}  // namespace shardwright::hdf5
