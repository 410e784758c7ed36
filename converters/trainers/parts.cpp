#include "converters/trainers/parts.h"

#include <re2/re2.h>

#include <algorithm>

#include "converters/formats/megatron/integrity.h"
#include "converters/formats/torch/archive.h"
#include "converters/formats/torch/torch.h"
#include "converters/model/side_file_kinds.h"
#include "converters/trainers/hosts.h"
#include "converters/trainers/naming.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"

namespace shardwright::runs {
namespace {

using Kind = StepPart::Kind;

/// "b/" for "a/b/", and "c.pt" for "a/b/c.pt".
std::string last_entry(const std::string& path) {
    return last_name(path) + (path.ends_with('/') ? "/" : "");
}

/// DeepSpeed's and FSDP's own saves, which transformers and accelerate may write beside a model file.
bool is_second_save(const std::string& entry) {
    static const RE2 pattern(R"(global_step\d+/|pytorch_model/|pytorch_model_fsdp(_0/|\.bin))");
    return RE2::FullMatch(entry, pattern);
}

/// A vector may be a count, a mean or a generator's state, so on its own it makes no model of a loose file.
bool has_weights(const Checkpoint& checkpoint, bool is_loose) {
    return std::ranges::any_of(checkpoint.tensors, [&](const Tensor& tensor) {
        return role_of(tensor) == Role::model && (!is_loose || tensor.shape.size() > 1);
    });
}

bool is_ambiguous(const Error& error) {
    return error.has("several-checkpoints") || error.has("one-rank-only");
}

/// Runs `open`, and keeps an Error that concerns the part.
void record_failure(Part& part, const std::function<void()>& open) {
    try {
        open();
    } catch (const Error& error) {
        if (error.kind() == ErrorKind::io || error.ends_the_run()) throw;
        if (!part.failure || error.kind() == ErrorKind::damaged) part.failure = error;
    }
}

/// A file in no known format may be anything, but not empty, a torn zip, or zeros under a torch.save file's name.
void reject_remains(const ByteSource& file) {
    reject_empty_or_lfs_pointer(file);
    const std::string head = file.head(32);
    if (!file.name().ends_with(".bin") && head.find_first_not_of('\0') == std::string::npos) {
        throw Error(ErrorKind::damaged, "{} starts with zeros, as a file does that never reached the disk",
                    file.label());
    }
    if (std::string_view("PK\3\4").starts_with(head)) throw Error(ErrorKind::damaged, "{} is cut short", file.label());
}

bool is_saved_by_torch(const std::string& name) {
    static const RE2 pattern(R"(.*\.(pt|pth|bin|pkl|ckpt)(\.tar)?)");
    return RE2::FullMatch(name, pattern);
}

/// The first of `formats` that takes `folder`, alone. Empty if none does.
std::span<const Format> format_detected(const Folder& folder, std::span<const Format> formats) {
    for (std::size_t i = 0; i < formats.size(); ++i) {
        if (is_detected({folder.store(), ""}, formats.subspan(i, 1))) return formats.subspan(i, 1);
    }
    return {};
}

void merge_into(Part& whole, Part piece) {
    std::ranges::move(piece.checkpoints, std::back_inserter(whole.checkpoints));
    if (!whole.failure) whole.failure = std::move(piece.failure);
}

}  // namespace

std::vector<Damage> Part::damage() const {
    std::vector<Damage> found;
    for (const Checkpoint& checkpoint : checkpoints) {
        // One rank's part of a tensor has holes on its own, which is no damage to the step.
        const bool may_have_holes = !checkpoint.is_folder && kind != Kind::weights;
        std::ranges::copy_if(checkpoint.damage, std::back_inserter(found),
                             [&](const Damage& one) { return !may_have_holes || one.kind != DamageKind::coverage; });
    }
    if (failure && (failure->kind() == ErrorKind::damaged || failure->kind() == ErrorKind::not_found)) {
        found.push_back(Damage::of(*failure, {}, DamageKind::file));
    }
    return found;
}

bool is_detected(const Location& location, std::span<const Format> formats) {
    return location.folder && std::ranges::any_of(formats, [&](const Format& format) {
               return format.detect != nullptr && format.detect(location);
           });
}

Checkpoint open_whole(const Location& location, std::span<const Format> formats) {
    Checkpoint checkpoint = open_checkpoint(location, formats);
    const std::string manifest = location.folder->label(megatron::integrity_name);
    const bool is_known = std::ranges::count(checkpoint.files, manifest, &ByteSource::label) > 0;
    if (checkpoint.is_folder && !is_known && megatron::has_manifest(*location.folder)) {
        megatron::adopt_manifest(checkpoint, *location.folder);
    }
    assign_roles(checkpoint);
    return checkpoint;
}

bool is_file_of_weights(const std::string& name) {
    static const RE2 pattern(R"(.*\.(safetensors|bin|pt|pth|ckpt|h5|hdf5|keras|msgpack|nemo|npz))");
    return RE2::FullMatch(name, pattern) && side_file_kind(name) != SideFileKind::by_product;
}

bool is_export(const std::string& path) {
    static const RE2 pattern(R"((.*/)?(huggingface|hf|hf_model|sharded|consolidated)/)");
    return RE2::FullMatch(path, pattern);
}

bool is_assets_name(const std::string& name) {
    static const RE2 pattern(R"(huggingface|hf|hf_(model|config|assets)|configs?|tokenizer|processor)");
    return RE2::FullMatch(name, pattern);
}

std::vector<std::string> left_in(const Folder& folder, const Checkpoint& checkpoint) {
    std::vector<std::string> left;
    for (const Omission& omission : checkpoint.omissions) {
        if (omission.kind != Omission::Kind::lost) continue;
        std::ranges::copy_if(omission.names, std::back_inserter(left), [&](const std::string& name) {
            return name.ends_with('/') ? folder.has_folder(name.substr(0, name.size() - 1)) : folder.has_file(name);
        });
    }
    for (const SharedSource& file : checkpoint.side_files) {
        if (folder.has_file(file->name()) && !is_model_side_file(file->name())) left.push_back(file->name());
    }
    return left;
}

std::vector<std::string> passed_in(const Folder& folder, const Checkpoint& checkpoint) {
    std::vector<std::string> passed;
    for (const Omission& omission : checkpoint.omissions) {
        for (const std::string& name : omission.names) {
            const bool is_at_top = name.find('/') >= name.size() - 1;
            if (omission.kind == Omission::Kind::lost && is_at_top) continue;
            if (name.ends_with('/') || is_file_of_weights(name)) {
                if (folder.holds(name)) passed.push_back(name);
            } else if (!is_at_top && folder.holds(name + "/.")) {
                passed.push_back(name + "/");
            }
        }
    }
    for (const SharedSource& file : checkpoint.side_files) {
        if (!folder.has_file(file->name()) && is_file_of_weights(file->name())) passed.push_back(file->name());
    }
    return passed;
}

Part open_state_file(const Folder& step, const std::string& path) {
    Part part{path, Kind::state};
    record_failure(part, [&] {
        const SharedSource file = step.store()->open(path);
        if (!torch::starts_like_archive(file->head(32))) return reject_remains(*file);
        Checkpoint checkpoint = torch::open_one_file(file);
        checkpoint.format = "torch";
        checkpoint.files = {file};
        assign_roles(checkpoint);
        part.checkpoints.push_back(std::move(checkpoint));
    });
    return part;
}

PartFinder::PartFinder(Folder step, const Trainer& trainer, std::span<const Format> formats, Search search)
    : step_(std::move(step)),
      trainer_(trainer),
      formats_(formats),
      search_(search),
      lookout_(step_, search == Search::quick ? 250 : 20'000) {}

bool PartFinder::is_state(const std::string& path) const {
    const std::string entry = last_entry(path);
    if (is_state_name(entry, trainer_)) return !is_second_save(entry);
    return entry.size() < path.size() && is_state(path.substr(0, path.size() - entry.size()));
}

std::optional<Checkpoint> PartFinder::weights_at_top(const Folder& folder) const {
    const auto is_not_weights = [&](const std::string& entry) {
        return !entry.ends_with('/') && (is_state(entry) || is_second_save(entry) || entry == "training_args.bin");
    };
    const std::span<const Format> of_weights = format_detected(folder.without(is_not_weights), formats_);
    if (of_weights.empty()) return std::nullopt;
    // A trainer's format may be told by its state files. One that takes any loose file would open those alone.
    const bool is_misled = std::ranges::any_of(format_detected(folder, formats_), [&](const Format& format) {
        const bool takes_loose_files = format.name == "torch" || format.name == "safetensors" || format.name == "hdf5";
        return takes_loose_files && is_detected({folder.store(), ""}, of_weights);
    });
    try {
        Checkpoint checkpoint = open_whole({folder.store(), ""}, is_misled ? of_weights : formats_);
        if (checkpoint.files.size() != 1 || !checkpoint.damage.empty()) return checkpoint;
        const std::string& file = checkpoint.files.front()->name();
        const bool is_loose_state = checkpoint.format == "torch" && !has_weights(checkpoint, true);
        if (!is_not_weights(file) && !is_loose_state) return checkpoint;
    } catch (const Error& error) {
        if (is_ambiguous(error)) return std::nullopt;
        const Folder rest =
            folder.without([&](const std::string& entry) { return !entry.ends_with('/') && loops(folder, entry); });
        if (rest.store() == folder.store()) throw;
        return weights_at_top(rest);
    }
    return std::nullopt;
}

void PartFinder::add(const std::string& path) {
    if (path.ends_with('/')) {
        add_folder(path);
    } else {
        add_file(path);
    }
}

void PartFinder::add_file(const std::string& path) {
    const std::string name = last_name(path);
    const SideFileKind kind = side_file_kind(name);
    const bool may_be_saved = kind == SideFileKind::weights || kind == SideFileKind::state ||
                              (kind == SideFileKind::other && is_file_of_weights(name)) ||
                              (name.ends_with(".tar") && is_saved_by_torch(name));
    if (taken_.contains(step_.label(path)) || (!may_be_saved && !is_state(name)) || loops(step_, path)) return;
    Part part{path};
    if (is_state(path) && is_saved_by_torch(name)) {
        part = open_state_file(step_, path);
    } else if (may_be_saved || name.ends_with(".safetensors")) {
        record_failure(part, [&] {
            const Location location{(step_ / path.substr(0, path.size() - name.size())).store(), name};
            if (!is_detected(location, formats_)) return reject_remains(*location.folder->open(name));
            part.checkpoints.push_back(open_whole(location, formats_));
        });
    }
    if (is_state(name) || part.failure || !part.checkpoints.empty()) return keep(std::move(part));
    if (is_file_of_weights(name)) unopened_.push_back(path);
}

void PartFinder::put_off(const std::string& path) {
    if (lookout_.look(path) != Sight::nothing) unopened_.push_back(path);
}

void PartFinder::add_folder(const std::string& path) {
    constexpr std::size_t most_branches = 64;
    const Sight sight = lookout_.look(path);
    if (sight == Sight::nothing && (!is_state(path) || loops(step_, path))) return;
    if (!is_by_product(path)) {
        // A part may lie beside whatever made it too large.
        const bool is_hopeless =
            sight == Sight::unknown && !is_state(path) && (step_ / path).folders().size() > most_branches;
        return is_hopeless ? unopened_.push_back(path) : open_folder(path);
    }
    if (sight == Sight::unknown || (sight == Sight::tensors && search_ == Search::quick)) {
        return unopened_.push_back(path);
    }
    try {
        open_folder(path);
    } catch (const Error& error) {
        if (!error.has("several-checkpoints")) throw;
        unopened_.push_back(path);
    }
}

void PartFinder::open_folder(const std::string& path) {
    constexpr int most_opened = 2000;
    constexpr int most_listed = 50'000;
    if (++folders_opened_ > most_opened || lookout_.folders_listed() > most_listed) {
        throw Error(ErrorKind::usage,
                    refusal("several-checkpoints", "{} holds more folders than a step has. Name the one to open.",
                            step_.label()));
    }
    const Folder folder = step_ / path;
    Part part{path};
    if (is_state(path) && (!folder.files().empty() || folder.is_empty())) {
        gather_state(path, part);
        return keep(std::move(part));
    }
    record_failure(part, [&] {
        std::optional<Checkpoint> weights = weights_at_top(folder);
        if (const Folder hosts = weights ? Folder() : joined_hosts(folder)) weights = weights_at_top(hosts);
        if (weights) part.checkpoints.push_back(std::move(*weights));
    });
    std::vector<std::string> further;
    if (!part.checkpoints.empty()) {
        further = left_in(folder, part.checkpoints.front());
        for (const std::string& entry : passed_in(folder, part.checkpoints.front())) {
            entry.ends_with('/') ? further.push_back(entry) : unopened_.push_back(path + entry);
        }
        keep(std::move(part));
    } else if (part.failure) {
        keep(std::move(part));
    } else if (const std::optional<Run> run = run_in(folder); run && run->steps.size() > 1) {
        throw Error(ErrorKind::usage,
                    refusal("several-checkpoints", "{} holds the run {}. Name the run or the step to open.",
                            step_.label(), folder.label()));
    } else {
        further = folder.entries();
    }
    for (const std::string& entry : further) add(path + entry);
}

/// A folder of state is one part, whatever it holds.
void PartFinder::gather_state(const std::string& path, Part& part) {
    const Folder folder = step_ / path;
    const auto open = [&](const Location& location) {
        Part piece{path};
        record_failure(piece, [&] {
            if (is_detected(location, formats_)) piece.checkpoints.push_back(open_whole(location, formats_));
        });
        if (piece.failure && is_ambiguous(*piece.failure)) piece.failure.reset();
        return piece;
    };
    Part whole = open({folder.store(), ""});
    std::vector<std::string> left = whole.failure ? folder.files() : folder.entries();
    if (!whole.checkpoints.empty()) {
        left = left_in(folder, whole.checkpoints.front());
        std::ranges::copy(passed_in(folder, whole.checkpoints.front()), std::back_inserter(left));
    }
    merge_into(part, std::move(whole));
    for (const std::string& name : left) {
        if (name.ends_with('/')) {
            const Sight sight = lookout_.look(path + name);
            if (sight == Sight::save) gather_state(path + name, part);
            if (sight == Sight::tensors || sight == Sight::unknown) unopened_.push_back(path + name);
        } else if (is_saved_by_torch(name)) {
            merge_into(part, open_state_file(step_, path + name));
        } else if (is_file_of_weights(name) && folder.has_file(name)) {
            merge_into(part, open({folder.only({name}).store(), name}));
        }
    }
}

void PartFinder::keep(Part part) {
    const std::string entry = last_entry(part.path);
    const auto any = [&](const auto& test) { return std::ranges::any_of(part.checkpoints, test); };
    const auto holds_weights = [&](const Checkpoint& one) { return has_weights(one, !entry.ends_with('/')); };
    const auto holds_moments = [](const Checkpoint& one) {
        return std::ranges::any_of(one.tensors,
                                   [](const Tensor& tensor) { return role_of(tensor) == Role::optimizer; });
    };
    const auto is_lost = [](const Checkpoint& one) { return one.tensors.empty() && !one.damage.empty(); };
    part.kind = Kind::weights;
    if (is_second_save(entry) || is_export(part.path)) {
        part.kind = Kind::copy;
    } else if (is_state(part.path) || (!part.failure && !any(holds_weights) && !any(is_lost))) {
        part.kind = entry.starts_with("opt") || any(holds_moments) ? Kind::optimizer : Kind::state;
    }
    // Without a whole metadata.json, Megatron's save may pass for a plain DCP.
    if (const std::string index = part.path + "metadata.json"; entry == "dist_ckpt/" && !part.failure) {
        if (!step_.holds(index) || !step_.text_of(index).ends_with('}')) {
            part.failure = Error(ErrorKind::damaged, "{} is missing or cut short.", step_.store()->label(index));
        }
    }
    for (const Checkpoint& checkpoint : part.checkpoints) {
        for (const SharedSource& file : checkpoint.files) taken_.insert(file->label());
    }
    parts_.push_back(std::move(part));
}

}  // namespace shardwright::runs
