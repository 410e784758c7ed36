#include "converters/trainers/opening.h"

#include <re2/re2.h>

#include <algorithm>

#include "converters/formats/model_folder.h"
#include "converters/formats/rank_names.h"
#include "converters/formats/torch/torch.h"
#include "converters/trainers/hosts.h"
#include "converters/trainers/joining.h"
#include "converters/trainers/naming.h"
#include "converters/trainers/needs.h"
#include "converters/trainers/other_ranks.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/side_files.h"

namespace shardwright::runs {
namespace {

using PartKind = StepPart::Kind;

std::string top_of(const Part& part) {
    return part.path.substr(0, part.path.find('/'));
}

bool is_of_policy(const Part& part) {
    return top_of(part) == "actor" || top_of(part) == "policy";
}

bool is_named_as_the_model(const Part& part) {
    static const RE2 usual(R"((.*/)?(model|weights|model_and_optim|dist_ckpt|pytorch_model_fsdp_0|pytorch_model))"
                           R"(([-_]?\d+)?(-\d+-of-\d+)?(/|(\.[a-z5]+)+))");
    return RE2::FullMatch(part.path, usual);
}

/// Schedulers and generators are small pickles of all kinds of objects, which are best copied as they are.
bool opens_with_the_weights(const Part& part) {
    if (part.failure || part.checkpoints.size() != 1) return false;
    return part.kind == PartKind::weights || part.kind == PartKind::optimizer || part.path == "data.pt" ||
           (part.kind == PartKind::state && part.checkpoints.front().format == "megatron-dist");
}

class StepOpener {
public:
    StepOpener(const Step& step, Folder folder, std::span<const Format> formats)
        : step_(step),
          folder_(std::move(folder)),
          formats_(formats),
          evident_(evident_trainer(step, folder_)),
          trainer_(trainer_of(step, folder_)),
          finder_(folder_, trainer_, formats) {}

    /// `top` is what one of the folder's files opened as, if that was named.
    std::optional<OpenedStep> open(std::optional<Checkpoint> top) && {
        if (!top) {
            top = finder_.weights_at_top(folder_);
            if (top && yields_to_a_folder(*top)) top.reset();
        }
        if (top) {
            open_flat(std::move(*top));
        } else if (const Folder hosts = joined_hosts(folder_)) {
            return StepOpener(step_, hosts, formats_).open(std::nullopt);
        } else if (!open_tree()) {
            return std::nullopt;
        }
        Checkpoint& checkpoint = opened_.checkpoint;
        name_the_rest();
        if (is_step()) hold_to_needs();
        if (!step_.members.empty()) checkpoint.label = step_.label();
        if (checkpoint.parts.size() == 1 && checkpoint.parts.front().path.empty()) checkpoint.parts.clear();
        opened_.folder = folder_;
        return std::move(opened_);
    }

private:
    [[nodiscard]] bool is_step() const {
        const auto is_state = [](const std::string& entry) { return is_training_state_file(entry); };
        const bool has_only_a_log = evident_ != nullptr && evident_->name == "transformers" &&
                                    !folder_.has_file("latest") && folder_.file_like("rng_state*").empty();
        return step_.trainer != nullptr || (evident_ != nullptr && !has_only_a_log) || is_step_name(step_.name) ||
               std::ranges::any_of(folder_.entries(), is_state);
    }

    /// The other steps of a run that has a final model at its top.
    [[nodiscard]] bool is_another_step(const std::string& entry) const {
        static const RE2 usual(R"(.*checkpoints/|((best|last|latest|final)[-_])?checkpoint.*|.*checkpoint.*\d.*)");
        return is_step_name(entry) || (RE2::FullMatch(entry, usual) && !is_step_name(step_.name));
    }

    /// Whether `path` is a published model's other edition, which a download often leaves out in whole or in part.
    [[nodiscard]] bool is_edition(const std::string& path) const {
        static const RE2 edition(R"((original|onnx|openvino|coreml)/|(.*/)?)"
                                 R"((\w*model|consolidated)([-.].*)?\.(bin|h5|msgpack|safetensors|pth))");
        static const RE2 of_repository(R"((config|adapter_config|model_index|params)\.json)");
        return RE2::FullMatch(path, edition) && folder_.has_like(of_repository) && !is_step();
    }

    /// Nothing that may hold tensors goes unnamed, be it by a check or by a conversion.
    void name_the_rest() {
        Checkpoint& checkpoint = opened_.checkpoint;
        for (const std::string& path : finder_.unopened()) {
            (is_edition(path) ? opened_.unread : opened_.beside).push_back(path);
            if (path.ends_with('/')) omit_anew(checkpoint, path, "it may hold other checkpoints");
        }
        for (const std::string& path : finder_.circles()) {
            omit_anew(checkpoint, path, "a link that leads round in a circle", Omission::Kind::redundant);
        }
    }

    /// Whether `top` is a loose file such as ema.pt beside a folder that is called the model, or some stray arrays.
    [[nodiscard]] bool yields_to_a_folder(const Checkpoint& top) const {
        static const RE2 usual(R"((adapter_model|diffusion_pytorch_model|consolidated)\..*)");
        // Bare arrays are found in any folder below, where they may be just one of the parts.
        if (static const RE2 node(R"(\.zgroup|\.zarray|zarr\.json)"); top.format == "zarr" && !folder_.has_like(node)) {
            return std::ranges::any_of(left_in(folder_, top), [&](const std::string& path) {
                return path.ends_with('/') && is_detected(location_of(path), formats_);
            });
        }
        if (top.files.size() != 1) return false;
        const std::string& file = top.files.front()->name();
        if (is_named_as_the_model({file}) || RE2::FullMatch(file, usual)) return false;
        return std::ranges::any_of(folder_.folders(), [&](const std::string& name) {
            const Part part{name + "/"};
            return (is_named_as_the_model(part) || is_of_policy(part)) && !file.starts_with(part.path) &&
                   folder_.holds(part.path + ".") && is_detected(location_of(part.path), formats_);
        });
    }

    void hold_to_needs() {
        static const RE2 optimizer(R"(optimizer.*|global_step\d+/)");
        // Models are often published from a step by deleting its optimizer, and nothing else.
        const bool is_published = trainer_.name == "transformers" && step_.trainer == nullptr &&
                                  !is_step_name(step_.name) && !folder_.has_like(optimizer);
        Checkpoint& checkpoint = opened_.checkpoint;
        for (Damage& damage : unmet_needs(step_, folder_, trainer_, checkpoint)) {
            if (!is_published || damage.names.empty()) {
                checkpoint.damage.push_back(std::move(damage));
            } else if (find_code(checkpoint.notices, "no-step") == nullptr) {
                checkpoint.notices.push_back(
                    warning("no-step", "Training cannot go on from this model. {}", damage.message)
                        .about(damage.names));
            }
        }
    }

    /// Deals what lies beside the weights `top` out to the parts, to the checks, and to nobody.
    void sort_out(Checkpoint& top, bool has_parts) {
        for (const std::string& entry : left_in(folder_, top)) {
            if (is_state_name(entry, trainer_) || (has_parts && !is_another_step(entry))) {
                finder_.add(entry);
            } else if (entry.ends_with('/') || is_file_of_weights(entry)) {
                // Data sets are kept in .npz files too, and an earlier save leaves shards.
                const bool is_alien = is_another_step(entry) || entry.ends_with(".npz") || is_edition(entry) ||
                                      entry.find("-of-") != std::string::npos;
                (is_alien ? opened_.unread : opened_.beside).push_back(entry);
            }
        }
        for (const std::string& entry : passed_in(folder_, top)) {
            if (side_file(top, entry)) {
                check_carried(top, entry);
            } else if (is_edition(entry)) {
                opened_.unread.push_back(entry);
            } else if (!entry.ends_with('/')) {
                opened_.beside.push_back(entry);
            } else {
                has_parts ? finder_.add(entry) : finder_.put_off(entry);
            }
        }
        if (top.format == "nemo") sort_out_nemos_weights(top);
    }

    /// NeMo's reader names what lies among its weights by the paths in their folder.
    void sort_out_nemos_weights(const Checkpoint& top) {
        const std::string inner = weights_in(folder_) + "/";
        for (const std::string& entry : inner != "/" ? (folder_ / inner).folders() : std::vector<std::string>()) {
            const auto names_it = [&](const Omission& one) { return std::ranges::count(one.names, entry + "/") > 0; };
            if (std::ranges::any_of(top.omissions, names_it)) opened_.beside.push_back(inner + entry + "/");
        }
    }

    /// Weights that travel as a side file, as a module of sentence-transformers does, must be whole too.
    void check_carried(Checkpoint& top, const std::string& path) {
        PartFinder finder(folder_, trainer_, formats_);
        finder.add(path);
        for (const Part& part : finder.take_parts()) {
            const std::vector<Damage> damage = part.damage();
            if (damage.empty()) return opened_.beside.push_back(path);
            top.damage.push_back({damage.front().message, {}, DamageKind::file, {folder_.label(path)}});
        }
    }

    /// The weights lie in the step's own folder, and keep their names and their format. All else can only be copied.
    void open_flat(Checkpoint top) {
        // Other formats have their trainer's own tree, which their readers know.
        const bool is_general =
            top.format == "safetensors" || top.format == "torch" || top.format == "dcp" || top.format == "hdf5";
        const bool is_a_step = is_step();
        notice_other_ranks(top, {folder_.store(), ""}, formats_);
        sort_out(top, is_a_step && is_general);
        const std::string inner = top.format == "nemo" ? weights_in(folder_) : "";
        opened_.weights = folder_.label(inner);
        Checkpoint& checkpoint = opened_.checkpoint = begin_with({"", PartKind::weights, {std::move(top)}}, folder_);
        if (is_a_step && is_general) adopt_assets(checkpoint, folder_, "");
        std::vector<std::string> paths;
        for (Part& part : finder_.take_parts()) {
            paths.push_back(part.path);
            if (part.kind == PartKind::weights) part.kind = PartKind::other_model;
            add_other(std::move(part));
        }
        omit_between(checkpoint, folder_, "", paths);
        look_next_door();
        adopt_verls_settings();
        tell_of_others("");
    }

    bool open_tree() {
        for (const std::string& entry : folder_.entries()) {
            entry.ends_with('/') && is_edition(entry) ? opened_.unread.push_back(entry) : finder_.add(entry);
        }
        std::vector<Part> parts = finder_.take_parts();
        if (!refuse_or_confirm(parts)) return open_as_it_is();
        const auto first = choose_weights(parts);
        const std::string weights = first != parts.end() ? first->path : "";
        std::vector<std::string> paths;
        paths.reserve(parts.size());
        for (const Part& part : parts) paths.push_back(part.path);
        for (const Part& part : parts) {
            if (part.failure && (part.kind == PartKind::weights || part.path == weights)) throw Error(*part.failure);
        }
        Checkpoint& checkpoint = opened_.checkpoint;
        opened_.weights = folder_.label(weights.ends_with('/') ? weights.substr(0, weights.size() - 1) : weights);
        if (first != parts.end()) {
            notice_other_ranks(first->checkpoints.front(), location_of(weights), formats_);
            checkpoint = begin_with(std::move(*first), folder_);
            parts.erase(first);
            if (weights.ends_with('/')) adopt_assets(checkpoint, folder_ / weights, weights);
        } else {
            const Checkpoint& any = std::ranges::find(parts, PartKind::weights, &Part::kind)->checkpoints.front();
            checkpoint.format = any.format;
            checkpoint.metadata = any.metadata;
            checkpoint.is_format_default_target = any.is_format_default_target;
        }
        adopt_tree(checkpoint, folder_, weights, paths);
        for (Part& part : parts) {
            if (part.kind == PartKind::weights) {
                notice_other_ranks(part.checkpoints.front(), location_of(part.path), formats_);
            }
            if (opens_with_the_weights(part)) {
                add_entries(checkpoint, std::move(part), folder_);
            } else {
                add_other(std::move(part));
            }
        }
        omit_between(checkpoint, folder_, weights, paths);
        tell_of_others(weights);
        return true;
    }

    /// False if the folder is no tree of parts, but one checkpoint or none. Throws if it is several that are no step.
    [[nodiscard]] bool refuse_or_confirm(const std::vector<Part>& parts) const {
        std::vector<std::string> loose;
        bool has_weights = false;
        for (const Part& part : parts) {
            // Data sets are kept in such files too.
            if (part.path.ends_with(".npz") && !is_named_as_the_model(part) && !is_step()) continue;
            has_weights = has_weights || part.kind == PartKind::weights || part.kind == PartKind::copy;
            if (part.kind == PartKind::weights && part.path.find('/') == std::string::npos) loose.push_back(part.path);
        }
        const auto has_other_ranks = [&](const std::string& name) { return !other_ranks_among(loose, name).empty(); };
        if (loose.size() > 1 && (!is_step() || std::ranges::any_of(loose, has_other_ranks))) {
            throw several_checkpoints(*folder_.store(), loose);
        }
        if (!has_weights && evident_ != nullptr && !evident_->needs.empty()) {
            throw Error(ErrorKind::damaged, "{} has no model file.", folder_.label());
        }
        return has_weights;
    }

    bool open_as_it_is() {
        if (!is_detected({folder_.store(), ""}, formats_)) return false;
        opened_.checkpoint = open_whole({folder_.store(), ""}, formats_);
        opened_.weights = folder_.label();
        notice_other_ranks(opened_.checkpoint, {folder_.store(), ""}, formats_);
        return true;
    }

    /// The part that stands for the step: the policy, the one that is called the model, or the only one. None if
    /// several models are alike, and each then has its folder's name before its own.
    static std::vector<Part>::iterator choose_weights(std::vector<Part>& parts) {
        const auto is_model = [](const Part& part) {
            return part.kind == PartKind::weights || part.kind == PartKind::copy;
        };
        const bool has_policy =
            std::ranges::any_of(parts, [&](const Part& part) { return is_model(part) && is_of_policy(part); });
        const auto rank = [&](const Part& part) {
            return std::tuple(!is_model(part), has_policy && !is_of_policy(part), is_export(part.path),
                              !is_named_as_the_model(part) && part.kind != PartKind::copy && !has_policy,
                              std::ranges::count(part.path, '/'), part.path.size());
        };
        const auto best = std::ranges::min_element(parts, {}, rank);
        if (!has_policy) {
            const bool stands_out = best->kind == PartKind::copy || is_named_as_the_model(*best) ||
                                    std::ranges::count(parts, PartKind::weights, &Part::kind) == 1;
            return stands_out ? best : parts.end();
        }
        for (Part& part : parts) {
            if (&part != &*best && part.kind == PartKind::weights) part.kind = PartKind::other_model;
            // A critic's optimizer is not the policy's.
            if (part.kind != PartKind::copy && !is_of_policy(part) && top_of(part).size() + 1 < part.path.size()) {
                part.kind = PartKind::other_model;
            }
        }
        return best;
    }

    [[nodiscard]] Location location_of(const std::string& path) const {
        if (path.ends_with('/')) return {(folder_ / path).store(), ""};
        const std::string name = last_name(path);
        return {(folder_ / path.substr(0, path.size() - name.size())).store(), name};
    }

    void add_other(Part part) {
        add_files(opened_.checkpoint, part, folder_);
        opened_.others.push_back(std::move(part));
    }

    /// A part that is named by itself has its config and tokenizer in the step around it.
    void look_next_door() {
        static const RE2 part(R"(global_step\d+|pytorch_model(_fsdp_\d+)?|dist_ckpt|model_and_optim|model|weights)");
        Checkpoint& checkpoint = opened_.checkpoint;
        if (!step_.around || side_file(checkpoint, "config.json")) return;
        // Orbax allows no other files in a step, so Tunix's lie in the run.
        if (folder_.has_folder("model_params") && step_.around.has_file("config.json")) {
            adopt_model_files(checkpoint, step_.around);
        }
        if (!RE2::FullMatch(step_.name, part)) return;
        const Step whole = step_of(step_.around);
        if (evident_trainer(whole, whole.own) == nullptr && !is_step_name(whole.name) && !is_step_name(step_.name)) {
            return;
        }
        adopt_model_files(checkpoint, step_.around);
        for (const std::string& name : step_.around.folders()) {
            if (is_assets_name(name)) adopt_model_files(checkpoint, step_.around / name);
        }
    }

    /// They lie one or two folders above a dist_ckpt/ that is named by itself.
    void adopt_verls_settings() {
        if (step_.name != "dist_ckpt" || !step_.around) return;
        const std::string name = "transformer_config.json";
        const Step holder = step_of(step_.around);
        const Folder& role = holder.name == "model" ? holder.around : step_.around;
        if (role && role.has_file(name) && !side_file(opened_.checkpoint, name)) {
            add_side_file(opened_.checkpoint, *role.store(), name);
        }
    }

    void tell_of_others(const std::string& weights) {
        std::vector<std::string> models;
        for (const Part& part : opened_.others) {
            const std::string name =
                weights.empty() || is_of_policy(part) ? part.path : part.path.substr(0, top_of(part).size() + 1);
            if (part.kind == PartKind::other_model && std::ranges::count(models, name) == 0) models.push_back(name);
        }
        std::ranges::copy_if(opened_.beside, std::back_inserter(models), [&](const std::string& path) {
            return path.ends_with('/') && !is_export(path) && folder_.holds(path + ".") &&
                   is_detected(location_of(path), formats_);
        });
        if (models.empty()) return;
        opened_.checkpoint.notices.push_back(
            warning("several-models", "{} holds several models. {} stands for it; to open another ({}), name that one.",
                    folder_.label(), weights.empty() ? "The one at its top" : fmt::format("'{}'", weights),
                    quote_some(models)));
    }

    const Step& step_;
    Folder folder_;
    std::span<const Format> formats_;
    const Trainer* evident_;
    const Trainer& trainer_;
    PartFinder finder_;
    OpenedStep opened_;
};

std::optional<OpenedStep> open_file_step(const Step& step, std::span<const Format> formats) {
    // A run's other files are its other steps.
    const Folder holder = step.trainer != nullptr ? step.around.only({step.name}) : step.around;
    const Location location{holder.store(), step.name};
    if (!is_detected(location, formats)) return std::nullopt;
    Checkpoint checkpoint = open_whole(location, formats);
    if (checkpoint.is_folder && checkpoint.label == holder.label() && step.trainer == nullptr) {
        const Step whole = step_of(holder);
        return StepOpener(whole, holder, formats).open(std::move(checkpoint));
    }
    const bool has_rank_alone = step.trainer != nullptr && step.trainer->name == "composer";
    if (!has_rank_alone) notice_other_ranks(checkpoint, {step.around.store(), step.name}, formats);
    return OpenedStep{std::move(checkpoint), step.label()};
}

}  // namespace

std::optional<OpenedStep> open_step(const Step& step, std::span<const Format> formats) {
    const Folder folder = step.folder();
    std::optional<OpenedStep> opened =
        folder ? StepOpener(step, folder, formats).open(std::nullopt) : open_file_step(step, formats);
    if (opened) sum_up_damage(opened->checkpoint);
    return opened;
}

Beside open_beside(const OpenedStep& step, std::span<const Format> formats) {
    std::set<std::string> known;
    for (const SharedSource& file : step.checkpoint.files) known.insert(file->label());
    for (const Part& part : step.others) known.insert(step.folder.label(part.path));
    Beside found{{}, step.unread};
    for (const std::string& name : step.folder.files()) {
        if (name.starts_with('.') || !has_suffix(name, torch::file_suffixes) ||
            known.contains(step.folder.label(name)) || loops(step.folder, name)) {
            continue;
        }
        Part part = open_state_file(step.folder, name);
        if (!part.failure && part.checkpoints.empty()) continue;
        found.parts.push_back(std::move(part));
        known.insert(step.folder.label(name));
    }
    std::erase_if(found.unread, [&](const std::string& path) { return known.contains(step.folder.label(path)); });
    PartFinder finder(step.folder, trainers().back(), formats, Search::thorough);
    const auto add = [&](const std::string& path) {
        try {
            if (known.insert(step.folder.label(path)).second) finder.add(path);
        } catch (const Error& error) {
            if (!error.has("several-checkpoints")) throw;
            found.unread.push_back(path);
        }
    };
    std::ranges::for_each(step.beside, add);
    std::ranges::move(finder.take_parts(), std::back_inserter(found.parts));
    std::ranges::copy(finder.unopened(), std::back_inserter(found.unread));
    return found;
}

bool has_optimizer(const OpenedStep& step) {
    const auto is_moment = [](const Tensor& tensor) { return role_of(tensor) == Role::optimizer; };
    return std::ranges::count(step.others, PartKind::optimizer, &Part::kind) > 0 ||
           std::ranges::any_of(step.checkpoint.tensors, is_moment);
}

Checkpoint with_optimizer(OpenedStep step) {
    for (Part& part : step.others) {
        if (part.kind != PartKind::optimizer || !opens_with_the_weights(part)) continue;
        if (!part.checkpoints.front().damage.empty()) continue;
        std::erase_if(step.checkpoint.parts, [&](const StepPart& copied) { return copied.path == part.path; });
        add_entries(step.checkpoint, std::move(part), step.folder);
    }
    return std::move(step.checkpoint);
}

void ignore_other_parts(Checkpoint& checkpoint) {
    std::erase_if(checkpoint.damage,
                  [](const Damage& damage) { return damage.names == std::vector<std::string>{only_training}; });
    std::erase_if(checkpoint.notices,
                  [](const Diagnostic& notice) { return notice.code == "several-models" || notice.code == "no-step"; });
}

}  // namespace shardwright::runs
