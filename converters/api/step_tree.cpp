#include "converters/api/step_tree.h"

#include <algorithm>
#include <deque>

#include "converters/formats/megatron/dist_writer.h"
#include "converters/formats/torch/rank_writer.h"
#include "converters/shardwright.h"
#include "converters/trainers/paths.h"
#include "converters/trainers/trainers.h"
#include "core/engine/writer.h"

namespace shardwright::api {
namespace {

std::string folder_of_part(const StepPart& part) {
    return part.path.substr(0, part.path.rfind('/') + 1);
}

std::unique_ptr<Writer> make_dist_ckpt_writer(const Checkpoint& checkpoint, const WriteOptions& options) {
    return megatron::make_dist_writer_in("dist_ckpt", false, checkpoint, options);
}

/// Null unless the part can be written just as it was read.
const Format* format_of_part(const StepPart& part) {
    static constexpr Format rank_files{rank_files_part, "", false, {}, nullptr, nullptr, torch::make_rank_writer};
    static constexpr Format dist{dist_ckpt_part, "", false, {}, nullptr, nullptr, make_dist_ckpt_writer};
    if (part.format == rank_files.name) return &rank_files;
    if (part.format == dist.name) return &dist;
    const auto format = std::ranges::find(formats(), part.format, &Format::name);
    return format != formats().end() && format->make_writer != nullptr && format->adapt == nullptr ? &*format : nullptr;
}

void take_off_root(Entry& entry, const StepPart& part) {
    if (!part.is_root_added) return;
    const bool is_first_key = entry.path.size() > 1 && entry.path.front().text == part.root;
    if (!is_first_key) return entry.rename(entry.name.substr(part.root.size() + 1));
    entry.name.erase(0, part.root.size() + 1);
    entry.path.erase(entry.path.begin());
}

/// Has each part's own writer plan its folder or file, and joins their plans.
class TreeWriter final : public Writer {
public:
    TreeWriter(const Checkpoint& step, const WriteOptions& options) {
        plan_.tensors.resize(step.tensors.size());
        for (const StepPart* part : parts_to_write(step)) {
            Branch& branch = branches_.emplace_back();
            take_entries(step, *part, branch);
            const Format& format = *format_of_part(*part);
            WriteOptions own{options.target / part->path, std::nullopt, std::nullopt};
            if (format.has_shards) own.placement = placement_of(branch, options.placement);
            if (!format.has_shards && part->kind == StepPart::Kind::weights) own.max_file_size = options.max_file_size;
            branch.writer = format.make_writer(branch.checkpoint, own);
            add_plan(*part, branch);
        }
    }

    [[nodiscard]] const Plan& plan() const override { return plan_; }

    void finish(const OutputFiles& files, const Receipts& receipts, Progress& progress) const override {
        for (const Branch& branch : branches_) {
            Receipts own;
            for (const std::size_t tensor : branch.tensors) {
                own.crcs.push_back(receipts.crcs[tensor]);
                own.overflows.push_back(receipts.overflows[tensor]);
            }
            branch.writer->finish(files.slice(branch.first_file, branch.writer->plan().files.size()), own, progress);
        }
    }

private:
    struct Branch {
        Checkpoint checkpoint;
        std::vector<std::size_t> tensors;  ///< Their positions in the step.
        std::unique_ptr<Writer> writer;
        std::size_t first_file = 0;
    };

    static void take_entries(const Checkpoint& step, const StepPart& part, Branch& branch) {
        Checkpoint& own = branch.checkpoint;
        own.format = part.format;
        own.label = step.label;
        own.is_folder = part.path.empty() || part.path.ends_with('/');
        own.mesh = step.mesh;
        if (part.format == step.format) own.metadata = step.metadata;
        if (part.root.empty()) own.settings = step.settings;
        for (std::size_t i = 0; i < step.tensors.size(); ++i) {
            if (part_of(step.tensors[i], step) != &part) continue;
            take_off_root(own.tensors.emplace_back(step.tensors[i]), part);
            branch.tensors.push_back(i);
        }
        for (const Item& item : step.items) {
            if (part_of(item, step) == &part) take_off_root(own.items.emplace_back(item), part);
        }
        // A config tells a writer what its files are to be called.
        for (const SharedSource& file : step.side_files) {
            if (!own.is_folder || !file->name().starts_with(part.path)) continue;
            own.side_files.push_back(
                range_source(ByteRange::all_of(file), file->name().substr(part.path.size()), file->label()));
        }
    }

    static Placement placement_of(const Branch& branch, const std::optional<Placement>& whole) {
        if (!whole) return place_as_stored(branch.checkpoint);
        Placement own;
        own.ranks = whole->ranks;
        own.mesh = whole->mesh;
        for (const std::size_t tensor : branch.tensors) {
            own.tensors.push_back(whole->tensors[tensor]);
            if (!whole->specs.empty()) own.specs.push_back(whole->specs[tensor]);
        }
        return own;
    }

    void add_plan(const StepPart& part, Branch& branch) {
        const Plan& own = branch.writer->plan();
        branch.first_file = plan_.files.size();
        for (const PlannedFile& file : own.files) {
            plan_.files.push_back({own.is_folder ? folder_of_part(part) + file.name : part.path, file.size});
        }
        for (std::size_t i = 0; i < branch.tensors.size(); ++i) {
            for (PlannedShard& shard : plan_.tensors[branch.tensors[i]] = own.tensors[i]) {
                shard.file += branch.first_file;
            }
        }
        plan_.needs_checksums = plan_.needs_checksums || own.needs_checksums;
        append(plan_.notices, own.notices);
        for (const Omission& omission : own.omissions) {
            for (const std::string& name : omission.names) {
                omit(plan_.omissions, omission.reason, part.is_root_added ? part.root + "." + name : name,
                     omission.kind);
            }
        }
    }

    std::deque<Branch> branches_;
    Plan plan_;
};

Checkpoint open_tree(const Location& location) {
    const runs::Step step{
        .around = {}, .name = {}, .trainer = &runs::trainers().back(), .own = runs::Folder(location.folder)};
    return runs::with_optimizer(runs::open_resolved({step}, formats()));
}

}  // namespace

const StepPart* part_of(const Entry& entry, const Checkpoint& step) {
    const StepPart* found = nullptr;
    for (const StepPart& part : step.parts) {
        const bool is_within = part.root.empty() ? &part == step.parts.data() : entry.name.starts_with(part.root + ".");
        if (is_within && (found == nullptr || part.root.size() > found->root.size())) found = &part;
    }
    return found;
}

std::set<const StepPart*> parts_to_write(const Checkpoint& step) {
    std::set<const StepPart*> parts;
    for (const Tensor& tensor : step.tensors) parts.insert(part_of(tensor, step));
    for (const Item& item : step.items) parts.insert(part_of(item, step));
    const auto is_writable = [](const StepPart* part) { return part != nullptr && format_of_part(*part) != nullptr; };
    return std::ranges::all_of(parts, is_writable) ? parts : std::set<const StepPart*>();
}

std::unique_ptr<Writer> make_tree_writer(const Checkpoint& step, const WriteOptions& options) {
    return std::make_unique<TreeWriter>(step, options);
}

const Format& as_tree(const Format& format) {
    static const std::vector<Format> rows = [] {
        std::vector<Format> all(formats().begin(), formats().end());
        for (Format& row : all) {
            row.open = open_tree;
            row.make_writer = make_tree_writer;
        }
        return all;
    }();
    return *std::ranges::find(rows, format.name, &Format::name);
}

bool copy_part(Checkpoint& result, const StepPart& part) {
    // Such a file was a side file from the start. If it is missed now, a selection has dropped it.
    if (part.files.empty() && !part.path.ends_with('/')) return false;
    for (auto omission = result.omissions.begin(); omission != result.omissions.end(); ++omission) {
        if (omission->kind != Omission::Kind::lost || std::erase(omission->names, part.path) == 0) continue;
        if (omission->names.empty()) result.omissions.erase(omission);
        result.side_files.insert(result.side_files.end(), part.files.begin(), part.files.end());
        return true;
    }
    return false;
}

void put_side_files_back(Checkpoint& result) {
    for (SharedSource& file : result.side_files) {
        const auto holder = std::ranges::find_if(result.parts, [&](const StepPart& part) {
            return part.kind == StepPart::Kind::weights &&
                   std::ranges::count(part.files, file->name(), &ByteSource::name) > 0;
        });
        if (holder == result.parts.end()) continue;
        file = range_source(ByteRange::all_of(file), folder_of_part(*holder) + file->name(), file->label());
    }
}

}  // namespace shardwright::api
