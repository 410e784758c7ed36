#include "converters/trainers/joining.h"

#include <re2/re2.h>

#include <algorithm>
#include <set>

#include "converters/formats/model_folder.h"
#include "converters/formats/torch/torch.h"
#include "converters/model/model_files.h"
#include "converters/model/side_file_kinds.h"
#include "converters/trainers/needs.h"
#include "core/base/text.h"
#include "core/checkpoint/missing_files.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/side_files.h"

namespace shardwright::runs {
namespace {

template <typename T>
void move_to(std::vector<T>& to, std::vector<T>& from) {
    std::ranges::move(from, std::back_inserter(to));
}

void add_missing_ranks(Damage& damage, const Checkpoint& checkpoint) {
    if (const std::string missing = describe_missing_files(checkpoint); !missing.empty()) {
        damage.message += " " + missing;
    }
}

/// Gives the files among `omissions`, which are of the folder `path`, their paths in the step.
void place_in(std::vector<Omission>& omissions, const Folder& step, const std::string& path) {
    if (!path.ends_with('/')) return;
    for (Omission& omission : omissions) {
        for (std::string& name : omission.names) {
            if (!name.starts_with('/') && name.find("..") == std::string::npos && step.holds(path + name)) {
                name.insert(0, path);
            }
        }
    }
}

void take_omissions(Checkpoint& step, const std::vector<Omission>& omissions) {
    for (const Omission& omission : omissions) {
        for (const std::string& name : omission.names) omit(step.omissions, omission.reason, name, omission.kind);
    }
}

/// A writer would give a folder's only file the usual name, which its trainer may not look for.
StepPart describe_part(const Part& part) {
    const Checkpoint& own = part.checkpoints.front();
    StepPart described{part.kind, part.path, own.is_format_default_target ? own.format : ""};
    if (!part.path.ends_with('/') || own.files.size() != 1) return described;
    const std::string& file = own.files.front()->name();
    if (!file.starts_with("model.safetensors") && file.find("_model.") == std::string::npos) described.path += file;
    return described;
}

bool is_below(const Entry& entry, const std::string& root) {
    return entry.name.starts_with(root + ".");
}

std::string root_for(const Part& part, const Checkpoint& step) {
    std::string root = part.path.substr(0, part.path.ends_with('/') ? part.path.size() - 1 : part.path.rfind('.'));
    std::ranges::replace(root, '/', '.');
    const auto is_taken = [&](const std::string& key) {
        const auto has_it = [&](const Entry& entry) { return entry.name == key || is_below(entry, key); };
        return std::ranges::any_of(step.tensors, has_it) || std::ranges::any_of(step.items, has_it);
    };
    if (part.kind == StepPart::Kind::optimizer && !is_taken("optimizer")) return "optimizer";
    if (part.path == "data.pt") root = "dataloader";
    while (is_taken(root)) root += "_part";
    return root;
}

void put_below(Checkpoint& own, const std::string& root) {
    const auto move_down = [&](Entry& entry) {
        entry.path = entry.keys();
        entry.path.insert(entry.path.begin(), Key{root});
        entry.name.insert(0, root + ".");
    };
    std::ranges::for_each(own.tensors, move_down);
    std::ranges::for_each(own.items, move_down);
    for (Damage& damage : own.damage) {
        for (std::string& name : damage.names) name.insert(0, root + ".");
    }
    for (Diagnostic& notice : own.notices) {
        for (std::string& name : notice.entries) name.insert(0, root + ".");
    }
}

/// Whether a file in a part's folder is of a kind that a trainer saves there.
bool is_saved_kind(const std::string& name) {
    static const RE2 saved(
        R"(.*\.(pkl|pickle|npy|tar|metadata)|(process_\d+|rank[-_]?\d+|\w*state)[\w-]*\.json|(integrity|ckpt_contents|transformer_config)\.json)"
        // Orbax and zarr
        R"(|\d+(\.\d+)*|[0-9a-f]{32}|\.z(array|attrs|group)|zarr\.json|manifest\..*|process_\d+|uuid-.*|checkpoint)"
        R"(|_(CHECKPOINT_)?METADATA|_sharding|_strings\.json|commit_success\.txt|descriptor\.pbtxt|metadata|metrics)");
    return side_file_kind(name) <= SideFileKind::weights || RE2::FullMatch(name, saved);
}

/// Sorts what lies in a part into the files to copy and the rest, since a target is often published.
class PartFiles {
public:
    PartFiles(const Folder& step, const Part& part) : step_(step) {
        for (const Checkpoint& checkpoint : part.checkpoints) {
            for (const SharedSource& file : checkpoint.files) own_.insert(file->label());
            for (const SharedSource& file : checkpoint.side_files) own_.insert(file->label());
        }
        take(part.path);
    }

    std::vector<SharedSource> taken;
    std::vector<std::string> left;

private:
    void take(const std::string& path) {
        if (!path.ends_with('/')) {
            if (step_.holds(path)) taken.push_back(step_.store()->open(path));
            return;
        }
        for (const std::string& entry : (step_ / path).entries()) {
            if (belongs(path + entry)) {
                take(path + entry);
            } else {
                left.push_back(path + entry);
            }
        }
    }

    [[nodiscard]] bool belongs(const std::string& path) const {
        if (!path.ends_with('/')) return own_.contains(step_.label(path)) || is_saved_kind(last_name(path));
        const std::string folder = path.substr(0, path.size() - 1);
        const std::string label = step_.label(folder) + "/";
        if (const auto next = own_.lower_bound(label); next != own_.end() && next->starts_with(label)) return true;
        // A link may lead out of the step, or round in a circle.
        return !step_.store()->stat(folder).value_or(Store::Stat()).is_link &&
               side_file_kind(last_name(path) + "/") != SideFileKind::by_product;
    }

    const Folder& step_;
    std::set<std::string> own_;
};

bool is_of_tokenizer(const std::string& name) {
    const SideFileKind kind = side_file_kind(name);
    return kind == SideFileKind::vocabulary || kind == SideFileKind::tokenizer || kind == SideFileKind::chat_template;
}

std::vector<SharedSource> take_missing(Checkpoint& checkpoint, std::vector<SharedSource> files) {
    const bool has_tokenizer = std::ranges::any_of(checkpoint.side_files, [](const SharedSource& file) {
        return file->name().find('/') == std::string::npos && side_file_kind(file->name()) == SideFileKind::vocabulary;
    });
    std::erase_if(files, [&](const SharedSource& file) {
        const bool is_outdone = side_file(checkpoint, file->name()) || (has_tokenizer && is_of_tokenizer(file->name()));
        if (is_outdone) {
            omit(checkpoint.omissions, "the weights have their own", file->label(), Omission::Kind::redundant);
        }
        return is_outdone;
    });
    std::ranges::copy(files, std::back_inserter(checkpoint.side_files));
    return files;
}

/// With no one model to stand for the step, as in a diffusers pipeline, each folder's files stay in their folder.
void adopt_in_place(Checkpoint& step, const Folder& folder) {
    for (const std::string& path : left_in(folder, step)) {
        const Folder inner = path.ends_with('/') ? folder / path : Folder();
        const std::vector<std::string> names = inner ? model_files_in(*inner.store()) : std::vector<std::string>();
        for (const std::string& name : names) add_side_file(step, *folder.store(), path + name);
        if (names.empty()) continue;
        forget_omitted(step, path);
        for (const std::string& name : files_beside(*inner.store(), names)) {
            omit(step.omissions, "in the source's folder, but not of a kind that belongs to a model", path + name);
        }
    }
}

}  // namespace

SharedSource file_called(const SharedSource& file, std::string name) {
    return range_source(ByteRange::all_of(file), std::move(name), file->label());
}

void forget_omitted_if(Checkpoint& step, const std::function<bool(const std::string& path)>& is_brought) {
    for (Omission& omission : step.omissions) std::erase_if(omission.names, is_brought);
    std::erase_if(step.omissions, [](const Omission& omission) { return omission.names.empty(); });
}

void forget_omitted(Checkpoint& step, const std::string& path) {
    forget_omitted_if(step, [&](const std::string& omitted) { return omitted == path; });
}

Checkpoint begin_with(Part weights, const Folder& folder) {
    StepPart described = describe_part(weights);
    Checkpoint step = std::move(weights.checkpoints.front());
    if (!weights.path.ends_with('/') && !weights.path.empty()) {
        // A set of files has adopted its whole folder, the other parts included.
        step.side_files.clear();
        std::erase_if(step.omissions,
                      [&](const Omission& one) { return !one.names.empty() && folder.has_file(one.names.front()); });
    }
    place_in(step.omissions, folder, weights.path);
    described.kind = StepPart::Kind::weights;
    if (!weights.path.empty()) described.files = step.side_files;
    step.parts.push_back(std::move(described));
    return step;
}

/// Megatron's names mean something, and verl only deals one save's entries out to several folders.
bool keeps_its_names(const Part& part, const Checkpoint& step) {
    return part.kind != StepPart::Kind::weights && part.checkpoints.front().format == "megatron-dist" &&
           (step.format == "megatron-dist" || part.path.ends_with("dist_ckpt/"));
}

void add_entries(Checkpoint& step, Part part, const Folder& folder) {
    StepPart described = describe_part(part);
    const bool keeps_names = keeps_its_names(part, step);
    if (!keeps_names) described.root = root_for(part, step);
    const std::vector<Damage> damage = part.damage();
    Checkpoint& own = part.checkpoints.front();
    own.damage = damage;
    if (keeps_names) {
        std::set<std::string_view> known;
        for (const Item& item : step.items) known.insert(item.name);
        std::erase_if(own.items, [&](const Item& item) { return known.contains(item.name); });
    }
    const std::size_t first = torch::next_position(step);
    const auto settle = [&](Entry& entry) {
        const Role of_state = part.kind == StepPart::Kind::optimizer ? Role::optimizer : Role::bookkeeping;
        entry.role = part.kind == StepPart::Kind::weights ? role_of(entry) : of_state;
        entry.position += first;
        described.is_root_added = described.is_root_added || (!keeps_names && !is_below(entry, described.root));
    };
    std::ranges::for_each(own.tensors, settle);
    std::ranges::for_each(own.items, settle);
    if (described.is_root_added) put_below(own, described.root);
    for (Damage& one : own.damage) {
        if (part.kind != StepPart::Kind::weights && one.names.empty()) one.names = {only_training};
    }
    move_to(step.tensors, own.tensors);
    move_to(step.items, own.items);
    move_to(step.files, own.files);
    move_to(step.checksums, own.checksums);
    move_to(step.damage, own.damage);
    move_to(step.notices, own.notices);
    forget_omitted(step, part.path);
    std::erase_if(step.side_files, [&](const SharedSource& file) { return file->name() == part.path; });
    if (part.path.ends_with('/')) {
        for (const SharedSource& file : own.side_files) {
            step.side_files.push_back(file_called(file, part.path + file->name()));
        }
        place_in(own.omissions, folder, part.path);
        take_omissions(step, own.omissions);
        // A rank that had nothing to save leaves an empty file.
        const Folder inner = folder / part.path;
        for (const std::string& name : inner.files()) {
            if (!name.ends_with(".distcp") || folder.store()->stat(part.path + name).value_or(Store::Stat()).size > 0) {
                continue;
            }
            forget_omitted(step, part.path + name);
        }
    }
    step.parts.push_back(std::move(described));
}

void add_files(Checkpoint& step, const Part& part, const Folder& folder) {
    std::vector<Damage> found = part.damage();
    if (!found.empty() && !part.checkpoints.empty()) add_missing_ranks(found.front(), part.checkpoints.front());
    for (Damage& damage : found) {
        damage.names = {only_training};
        if (damage.kind == DamageKind::index) damage.kind = DamageKind::file;
        step.damage.push_back(std::move(damage));
    }
    forget_omitted(step, part.path);
    if (is_export(part.path)) {
        omit(step.omissions, "the weights of an export of the same model", part.path, Omission::Kind::redundant);
        return;
    }
    StepPart& described = step.parts.emplace_back(StepPart{part.kind, part.path});
    if (std::ranges::count(step.side_files, folder.label(part.path), &ByteSource::label) > 0) return;
    PartFiles files(folder, part);
    described.files = std::move(files.taken);
    for (const std::string& path : files.left) {
        // Where no reader tells which files are the part's own, any may hold its state. A path within the step says so.
        const bool may_be_state = part.checkpoints.empty() && side_file_kind(last_name(path)) == SideFileKind::other;
        omit(step.omissions, "in a part's folder, but not of a kind that a trainer saves",
             may_be_state ? path : folder.label(path));
    }
    const char* reason = "a part of the step that can only be copied";
    if (part.kind == StepPart::Kind::copy) {
        reason = "the trainer's own save, which fits only the same weights in the same format";
    }
    if (part.kind == StepPart::Kind::other_model) {
        reason = "another model of the step, which only a step in its own format has room for";
    }
    omit(step.omissions, reason, part.path);
}

void adopt_tree(Checkpoint& step, const Folder& folder, const std::string& weights,
                std::span<const std::string> parts) {
    // From the folder that holds the weights, up to the step's.
    for (std::string prefix = weights;;) {
        prefix.erase(prefix.size() -
                     std::min(prefix.size(), last_name(prefix).size() + (prefix.ends_with('/') ? 1 : 0)));
        std::vector<std::string> own;
        for (const std::string& path : parts) {
            if (!path.starts_with(prefix)) continue;
            const std::string name = path.substr(prefix.size(), path.find('/', prefix.size()) - prefix.size());
            if (path != prefix + name || side_file_kind(name) != SideFileKind::trainer) own.push_back(name);
        }
        for (const SharedSource& file : step.files) {
            if (file->label() == folder.label(prefix + last_name(file->name()))) own.push_back(last_name(file->name()));
        }
        const Folder holder = folder / prefix;
        Checkpoint around;
        adopt_folder(around, *holder.store(), own);
        place_in(around.omissions, folder, prefix);
        take_omissions(step, around.omissions);
        std::vector<SharedSource> taken = take_missing(step, std::move(around.side_files));
        if (!prefix.empty()) step.parts.push_back({.path = prefix, .files = std::move(taken)});
        if (!weights.empty()) adopt_assets(step, holder, prefix);
        if (prefix.empty()) break;
    }
    step.label = folder.label();
    step.is_folder = true;
    if (weights.empty()) adopt_in_place(step, folder);
}

void omit_between(Checkpoint& step, const Folder& folder, const std::string& weights,
                  std::span<const std::string> parts) {
    std::vector<std::string> taken;
    for (const std::string& path : parts) {
        taken.push_back(path.ends_with('/') ? path.substr(0, path.size() - 1) : path);
        for (std::size_t at = path.find('/'); at < path.size() - 1; at = path.find('/', at + 1)) {
            const std::string above = path.substr(0, at + 1);
            if (std::ranges::count(parts, above) == 0) forget_omitted(step, above);
        }
    }
    if (std::ranges::none_of(taken, [](const std::string& path) { return path.find('/') != std::string::npos; })) {
        return;
    }
    std::set<std::string> known;
    for (const auto* files : {&step.files, &step.side_files}) {
        for (const SharedSource& file : *files) known.insert(file->label());
    }
    std::set<std::string> named;
    for (const Omission& omission : step.omissions) named.insert(omission.names.begin(), omission.names.end());
    for (const std::string& path : files_beside(*folder.store(), taken)) {
        const std::string holder = path.substr(0, path.rfind(last_name(path)));
        if (weights.starts_with(holder) || std::ranges::count(parts, holder) > 0) continue;
        if (!named.contains(path) && !known.contains(folder.label(path))) leave_behind(step, path);
    }
}

void adopt_assets(Checkpoint& step, const Folder& holder, const std::string& prefix) {
    for (const std::string& name : holder.folders()) {
        const std::string path = fmt::format("{}{}/", prefix, name);
        const auto is_within = [&](const SharedSource& file) {
            return file->label().starts_with(holder.label(name) + "/");
        };
        if (!is_assets_name(name) || std::ranges::any_of(step.side_files, is_within)) continue;
        std::vector<SharedSource> taken = adopt_model_files(step, holder / name);
        if (taken.empty()) continue;
        forget_omitted(step, path);
        step.parts.push_back({.path = path, .files = std::move(taken)});
    }
}

std::vector<SharedSource> adopt_model_files(Checkpoint& checkpoint, const Folder& folder) {
    Checkpoint found;
    for (const std::string& name : model_files_in(*folder.store())) add_side_file(found, *folder.store(), name);
    return take_missing(checkpoint, std::move(found.side_files));
}

void omit_anew(Checkpoint& step, const std::string& path, std::string_view reason, Omission::Kind kind) {
    forget_omitted(step, path);
    omit(step.omissions, reason, path, kind);
}

void sum_up_damage(Checkpoint& checkpoint) {
    if (!checkpoint.damage.empty()) add_missing_ranks(checkpoint.damage.front(), checkpoint);
    constexpr std::int64_t most_told_singly = 4;
    const auto count = std::ranges::count(checkpoint.damage, DamageKind::coverage, &Damage::kind);
    if (count <= most_told_singly) return;
    std::vector<Damage> folded;
    std::optional<std::size_t> holes;
    for (Damage& damage : checkpoint.damage) {
        if (damage.kind == DamageKind::coverage && holes) {
            move_to(folded[*holes].names, damage.names);
            continue;
        }
        if (damage.kind == DamageKind::coverage) {
            holes = folded.size();
            damage.message += fmt::format(" {} more tensors are not covered either.", count - 1);
        }
        folded.push_back(std::move(damage));
    }
    checkpoint.damage = std::move(folded);
}

}  // namespace shardwright::runs
