#include "converters/api/step_target.h"

#include <algorithm>
#include <deque>
#include <map>
#include <set>

#include "converters/formats/model_folder.h"
#include "converters/shardwright.h"
#include "converters/trainers/trainers.h"
#include "core/base/units.h"
#include "core/checkpoint/side_files.h"
#include "core/engine/writer.h"

namespace shardwright::api {
namespace {

using PartKind = StepPart::Kind;

std::string folder_of_part(const StepPart& part) {
    return part.path.substr(0, part.path.rfind('/') + 1);
}

/// The part that `entry` is written to, or null.
const StepPart* part_of(const Entry& entry, const Checkpoint& step) {
    const StepPart* found = nullptr;
    for (const StepPart& part : step.parts) {
        const bool is_within = part.root.empty() ? &part == step.parts.data() : entry.name.starts_with(part.root + ".");
        if (is_within && (found == nullptr || part.root.size() > found->root.size())) found = &part;
    }
    return found;
}

/// Null unless the part can be written just as it was read.
const Format* format_of_part(const StepPart& part) {
    const auto format = std::ranges::find(formats(), part.format, &Format::name);
    return format != formats().end() && format->make_writer != nullptr && format->adapt == nullptr ? &*format : nullptr;
}

/// The parts that still have entries. None if one of those cannot be written, or an entry has no part.
std::set<const StepPart*> parts_to_write(const Checkpoint& step) {
    std::set<const StepPart*> parts;
    for (const Tensor& tensor : step.tensors) parts.insert(part_of(tensor, step));
    for (const Item& item : step.items) parts.insert(part_of(item, step));
    const auto is_writable = [](const StepPart* part) { return part != nullptr && format_of_part(*part) != nullptr; };
    return std::ranges::all_of(parts, is_writable) ? parts : std::set<const StepPart*>();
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
            if (!format.has_shards && part->kind == PartKind::weights) own.max_file_size = options.max_file_size;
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

std::unique_ptr<Writer> make_tree_writer(const Checkpoint& step, const WriteOptions& options) {
    return std::make_unique<TreeWriter>(step, options);
}

Checkpoint open_tree(const Location& location) {
    const runs::Step step{
        .around = {}, .name = {}, .trainer = &runs::trainers().back(), .own = runs::Folder(location.folder)};
    return runs::open_resolved({step}, formats()).checkpoint;
}

/// `format` for a step whose weights it holds.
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

/// Whether the part was still to be brought.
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

/// Leaves out the side file `name`, which would have the target pass for a tree that it is not.
void drop_marker(Checkpoint& result, const std::string& name) {
    if (std::erase_if(result.side_files, [&](const SharedSource& file) { return file->name() == name; }) == 0) return;
    omit(result.omissions, "about folders of the source that the target does not have", name,
         Omission::Kind::redundant);
}

/// The config and the tokenizer were brought to the top, where the pipeline looks for them.
void put_side_files_back(Checkpoint& result) {
    for (SharedSource& file : result.side_files) {
        const auto holder = std::ranges::find_if(result.parts, [&](const StepPart& part) {
            return part.kind == PartKind::weights &&
                   std::ranges::count(part.files, file->name(), &ByteSource::name) > 0;
        });
        if (holder == result.parts.end()) continue;
        file = range_source(ByteRange::all_of(file), folder_of_part(*holder) + file->name(), file->label());
    }
}

void drop_markers(Checkpoint& result, bool keeps_tree, bool keeps_copies) {
    if (!keeps_tree) drop_marker(result, ".metadata.json");
    if (keeps_copies) return;
    for (const char* name : {"latest", "zero_to_fp32.py", "zero_to_torch.py"}) drop_marker(result, name);
}

bool is_further_weights(const StepPart& part) {
    return part.kind == PartKind::weights && !part.root.empty();
}

void drop_files_of(Checkpoint& step, const StepPart& part) {
    std::erase_if(step.side_files, [&](const SharedSource& file) {
        if (!part.path.ends_with('/') || !file->name().starts_with(part.path)) return false;
        omit(step.omissions, "of a part that the target does not have", file->name(), Omission::Kind::redundant);
        return true;
    });
}

/// Empty if there is none.
std::string config_in(const Checkpoint& step, const std::string& folder) {
    const SharedSource file = side_file(step, folder + "config.json");
    return file ? file->read_all(64 * mebibyte) : "";
}

/// By the names that they have within `part`.
std::map<std::string, Dims> shapes_in(const Checkpoint& step, const StepPart& part) {
    std::map<std::string, Dims> shapes;
    for (const Tensor& tensor : step.tensors) {
        if (part_of(tensor, step) != &part) continue;
        shapes.emplace(tensor.name.substr(part.is_root_added ? part.root.size() + 1 : 0), tensor.shape);
    }
    return shapes;
}

/// The pipeline keeps only the first model's config.json true. It is as true of a twin that has changed alike.
void share_config(Checkpoint& result, std::span<const std::string> twins) {
    const SharedSource config = side_file(result, "config.json");
    for (const StepPart& part : result.parts) {
        const std::string name = part.path + "config.json";
        if (!config || std::ranges::count(twins, part.path) == 0 || !side_file(result, name)) continue;
        if (shapes_in(result, part) != shapes_in(result, result.parts.front())) continue;
        set_side_file(result, range_source(ByteRange::all_of(config), name, config->label()));
    }
}

}  // namespace

std::vector<std::string> paths_written(const Checkpoint& result, const Format& writer) {
    if (writer.make_writer != make_tree_writer) return {};
    std::vector<std::string> paths;
    for (const StepPart* part : parts_to_write(result)) paths.push_back(part->path);
    return paths;
}

void drop_files_of_absent_parts(Checkpoint& step) {
    for (const StepPart& part : step.parts) {
        const auto is_its = [&](const Tensor& tensor) { return part_of(tensor, step) == &part; };
        if (is_further_weights(part) && std::ranges::none_of(step.tensors, is_its)) drop_files_of(step, part);
    }
}

void keep_one_model(Checkpoint& step) {
    if (std::ranges::none_of(step.parts, is_further_weights) || !step.parts.front().root.empty()) return;
    std::set<std::string> own;
    for (const Tensor& tensor : step.tensors) {
        if (part_of(tensor, step) == step.parts.data()) own.insert(tensor.name);
    }
    for (const StepPart& part : step.parts) {
        if (!is_further_weights(part)) continue;
        const auto is_its = [&](const Tensor& tensor) { return part_of(tensor, step) == &part; };
        const auto is_twin = [&](const Tensor& tensor) {
            return is_its(tensor) && own.contains(tensor.name.substr(part.root.size() + 1));
        };
        // Any other part may be a module of the model, such as a head.
        const bool is_a_model =
            side_file(step, part.path + "config.json") || std::ranges::any_of(step.tensors, is_twin);
        drop_files_of(step, part);
        if (!is_a_model || own.empty()) continue;
        std::erase_if(step.tensors, [&](const Tensor& tensor) {
            if (!is_its(tensor)) return false;
            omit(step.omissions, "another model of the step; to take that one, name its path", tensor.name);
            return true;
        });
    }
}

StepTarget::StepTarget(const Checkpoint& source) {
    if (std::ranges::count(source.parts, PartKind::copy, &StepPart::kind) > 0) opened_ = sources_of(source);
    for (const StepPart& part : source.parts) {
        if (!is_further_weights(part) || !part.path.ends_with('/')) continue;
        if (config_in(source, part.path) == config_in(source, "")) twins_.push_back(part.path);
    }
}

StepTarget::Sources StepTarget::sources_of(const Checkpoint& checkpoint) {
    Sources sources;
    for (const Tensor& tensor : checkpoint.tensors) sources.emplace_back(tensor.name, tensor.source);
    return sources;
}

const Format* StepTarget::arrange(Checkpoint& result, const Format& format, const std::filesystem::path& target,
                                  bool is_translated) const {
    // A trainer's format has no place for another trainer's files.
    if (result.parts.empty() || format.adapt != nullptr || is_translated) return &format;
    share_config(result, twins_);
    const bool is_own_format = format.name == result.format && !has_suffix(target.string(), format.file_suffixes);
    const std::set<const StepPart*> written = is_own_format ? parts_to_write(result) : std::set<const StepPart*>();
    const bool keeps_tree = !written.empty();
    bool has_others = written.size() > 1;
    bool keeps_copies = keeps_tree;
    for (const StepPart& part : result.parts) {
        const bool fits = part.kind == PartKind::copy          ? keeps_tree && sources_of(result) == opened_
                          : part.kind == PartKind::other_model ? keeps_tree
                                                               : part.kind != PartKind::weights;
        if (fits && copy_part(result, part)) has_others = true;
        if (!fits && part.kind == PartKind::copy) keeps_copies = false;
    }
    drop_markers(result, keeps_tree, keeps_copies);
    has_others = has_others || std::ranges::any_of(result.side_files, [&](const SharedSource& file) {
                     return result.is_in_other_part(file->name());
                 });
    if (!keeps_tree || !has_others) return &format;
    put_side_files_back(result);
    return written.size() == 1 && (*written.begin())->path.empty() ? &format : &as_tree(format);
}

}  // namespace shardwright::api
