#include "converters/api/trainer_target.h"

#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "converters/api/step_tree.h"
#include "converters/api/zero_in_step.h"
#include "converters/formats/torch/archive.h"
#include "converters/formats/torch/archive_writer.h"
#include "converters/model/expected_tensors.h"
#include "converters/model/named_state.h"
#include "converters/shardwright.h"
#include "converters/trainers/joining.h"
#include "converters/trainers/paths.h"
#include "converters/transforms/optimizer/numbered_state.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/side_files.h"
#include "core/checkpoint/value_builder.h"

namespace shardwright::api {
namespace {

constexpr const char* fsdp_weights_folder = "pytorch_model_fsdp_0/";
constexpr const char* fsdp_weights_file = "pytorch_model_fsdp.bin";

/// The rank whose generators a side file holds.
std::optional<int> rank_of_generators(const SharedSource& file) {
    static const RE2 pattern(R"(rng_state(?:_(\d{1,7}))?\.pth|random_states_(\d{1,7})\.pkl)");
    std::string trainers;
    std::string accelerates;
    if (!RE2::FullMatch(file->name(), pattern, &trainers, &accelerates)) return std::nullopt;
    return static_cast<int>(parse_integer(trainers + accelerates).value_or(0));
}

bool has_part_at(const Checkpoint& step, std::string_view path) {
    return std::ranges::count(step.parts, path, &StepPart::path) > 0;
}

/// Null unless DeepSpeed has divided the optimizer. Without ZeRO, its files load on any number of ranks.
const StepPart* zero_part_of(const Checkpoint& step) {
    return step.format == "deepspeed" && !step.parts.empty() ? step.parts.data() : zero_copy_in(step);
}

/// ZeRO's files are all that the trainer loads, so a model file beside them only has to be copied.
void open_as_zero(Checkpoint& step, const StepPart& part) {
    if (step.format != "deepspeed") {
        std::ranges::move(take_zero_entries(step, part.path), std::back_inserter(step.side_files));
    }
    step.parts.clear();
}

/// "2 times" or "2/3 of".
std::string factor_text(std::int64_t numerator, std::int64_t denominator) {
    const std::int64_t common = std::gcd(numerator, denominator);
    if (common == denominator) return fmt::format("{} times", numerator / common);
    return fmt::format("{}/{} of", numerator / common, denominator / common);
}

[[noreturn]] void refuse_form(const Checkpoint& step, std::string_view cause) {
    throw Error(ErrorKind::unsupported,
                refusal("form-kept", "{} cannot change between FSDP's form and the plain one: {}.", step.label, cause));
}

void require_one_optimizer(const Checkpoint& step) {
    static const RE2 further(R"(optimizer(_\d+)?(\.bin|/.*))");
    for (const SharedSource& file : step.side_files) {
        if (RE2::FullMatch(file->name(), further)) refuse_form(step, fmt::format("it has '{}'", file->name()));
    }
    for (const StepPart& part : step.parts) {
        if (!part.root.empty() && part.root != "optimizer") refuse_form(step, fmt::format("it has '{}'", part.path));
    }
}

/// A model file has a tied output layer only as the embedding, while FSDP loads it under both names.
void repeat_tied_head(Model& model) {
    const std::optional<FamilyTensors> rows = tensors_of(model);
    Checkpoint& step = model.checkpoint;
    if (is_head_tied(model) != true) return;
    const std::string head = rows ? rows->head() : "lm_head.weight";
    const Tensor* embedding = step.find_tensor(rows ? rows->embedding() : "model.embed_tokens.weight");
    if (embedding == nullptr || head.empty() || step.find_tensor(head) != nullptr) return;
    Tensor copy = *embedding;
    copy.rename(head);
    step.tensors.push_back(std::move(copy));
}

void move_weights(Checkpoint& step, const std::string& from, const KeyPath& to) {
    const auto move = [&](Entry& entry) {
        if (entry.name.starts_with("optimizer.")) return;
        if (entry.name.starts_with(from)) entry.name.erase(0, from.size());
        entry.path = to;
        if (to.empty()) return;
        entry.path.push_back({entry.name});
        entry.name = name_of(entry.path);
    };
    std::ranges::for_each(step.tensors, move);
    std::ranges::for_each(step.items, move);
}

/// How many updates the optimizer has made.
std::optional<std::int64_t> updates_of(Checkpoint step) {
    optimizer::open_optimizer_file(step);
    const auto counter = std::ranges::find_if(step.tensors, [](const Tensor& tensor) {
        return role_of(tensor) == Role::optimizer && tensor.name.ends_with(".step");
    });
    return counter != step.tensors.end() ? optimizer::count_in(*counter) : std::nullopt;
}

}  // namespace

bool TrainerTarget::takes(const Checkpoint& source) {
    return std::ranges::any_of(std::array{"trainer_state.json", "random_states_0.pkl"},
                               [&](const char* name) { return side_file(source, name) || has_part_at(source, name); });
}

void TrainerTarget::take_layout_of_like(const Checkpoint& source, ConversionOptions& options) {
    if (!options.like || !takes(*options.like) || !takes(source)) return;
    Checkpoint like = *options.like;
    const Form theirs = form_of(like);
    const Form ours = form_of(source);
    if (ours != theirs && (ours == Form::zero || theirs == Form::zero || theirs == Form::gathered)) {
        Diagnostic found = refusal("form-kept", "{} cannot get the form of {}.", source.label, like.label);
        if (ours == Form::zero) found.remedies.push_back({"layout", "LAYOUT", "Keep ZeRO's form, in place of --like"});
        throw Error(ErrorKind::unsupported, std::move(found));
    }
    for (const StepPart& part : like.parts) copy_part(like, part);
    int ranks = std::max(totals_of(like).ranks, 1);
    for (const SharedSource& file : like.side_files) ranks = std::max(ranks, rank_of_generators(file).value_or(0) + 1);
    options.layout = Layout{Mesh({{theirs == Form::plain || theirs == Form::zero ? "dp" : "fsdp", ranks}})};
}

TrainerTarget::TrainerTarget(Checkpoint& source, ConversionOptions& options) : has_layout_(options.layout.has_value()) {
    for (const StepPart& part : source.parts) {
        if (part.kind == StepPart::Kind::state || part.kind == StepPart::Kind::optimizer) copy_part(source, part);
    }
    is_accelerates_ = !side_file(source, "trainer_state.json");
    if (!takes(source)) {
        throw Error(ErrorKind::usage,
                    refusal("not-its-step",
                            "{} has neither trainer_state.json nor random_states_0.pkl, so it is no step of Trainer or "
                            "accelerate, and was not made of one.",
                            source.label)
                        .with({"to", "hf", "Write the model, for a new run to start from"}));
    }
    for (const SharedSource& file : source.side_files) {
        saved_ranks_ = std::max(saved_ranks_, rank_of_generators(file).value_or(0) + 1);
    }
    ranks_ = options.layout ? options.layout->mesh.ranks() : saved_ranks_;
    saved_ = form_of(source);
    wanted_ = form_for(source, options.layout);
    if (const StepPart* zero = zero_part_of(source)) open_as_zero(source, *zero);
    const bool shows_ranks = saved_ == Form::zero || saved_ == Form::sharded;
    run_ranks_ = std::max(saved_ranks_, shows_ranks ? totals_of(source).ranks : 1);
    format_ = &writable_format(!changes_form() ? source.format : wanted_ == Form::plain ? "safetensors" : "dcp");
    if (!format_->has_shards) {
        options.layout.reset();
    } else if (changes_form() && !options.layout) {
        options.layout = Layout{Mesh({{"fsdp", ranks_}})};
    }
}

TrainerTarget::Form TrainerTarget::form_of(const Checkpoint& source) {
    if (zero_part_of(source) != nullptr) return Form::zero;
    if (has_part_at(source, fsdp_weights_folder)) return Form::sharded;
    if (has_part_at(source, fsdp_weights_file)) return Form::gathered;
    const bool is_model_file =
        (source.format == "safetensors" || source.format == "torch") &&
        std::ranges::all_of(source.tensors, [](const Tensor& tensor) { return role_of(tensor) != Role::optimizer; });
    return is_model_file ? Form::plain : Form::container;
}

TrainerTarget::Form TrainerTarget::form_for(const Checkpoint& source, const std::optional<Layout>& layout) const {
    if (saved_ == Form::zero || (saved_ == Form::plain && side_file(source, "latest"))) return saved_;
    if (layout) {
        const Mesh& mesh = layout->mesh;
        if (mesh.size_of("dp") == mesh.ranks() && !mesh.find("fsdp")) return Form::plain;
        return saved_ == Form::gathered ? saved_ : Form::sharded;
    }
    if (saved_ != Form::container) return saved_;
    Checkpoint opened = source;
    optimizer::open_optimizer_file(opened);
    return optimizer::find_numbered(opened) ? Form::plain : Form::sharded;
}

const Format& TrainerTarget::rebuild(Model& result) const {
    Checkpoint& step = result.checkpoint;
    optimizer::open_optimizer_file(step);
    require_one_optimizer(step);
    const KeyPath root{{"optimizer"}};
    const std::optional<KeyPath> numbered = optimizer::find_numbered(step);
    if (wanted_ == Form::sharded && numbered) optimizer::name_state(result, *numbered);
    if (wanted_ == Form::sharded && !numbered) optimizer::take_memory_form(result.checkpoint, members_in_order(result));
    std::string prefix;
    if (!numbered) {
        const std::optional<optimizer::NamedLayout> named = optimizer::find_named(step);
        if (!named || named->is_flattened) refuse_form(step, "it has no optimizer whose keys are its weights' names");
        prefix = named->weights_prefix;
        if (wanted_ == Form::plain) optimizer::number_state(step, root);
    }
    move_weights(step, prefix, {});

    using Kind = StepPart::Kind;
    if (wanted_ == Form::plain) {
        step.parts = {
            {Kind::weights, "", "safetensors"},
            {Kind::optimizer, is_accelerates_ ? "optimizer.bin" : "optimizer.pt", "torch", "optimizer", true}};
    } else {
        repeat_tied_head(result);
        move_weights(step, "", {{"model"}});
        step.parts = {{Kind::weights, fsdp_weights_folder, "dcp"},
                      {Kind::optimizer, "optimizer_0/", "dcp", "optimizer"}};
    }
    if (saved_ == Form::gathered) {
        runs::forget_omitted(step, fsdp_weights_file);
        omit(step.omissions, "the weights once more, in FSDP's form", fsdp_weights_file, Omission::Kind::redundant);
    }
    step.metadata.clear();
    return as_tree(*format_);
}

void TrainerTarget::fit_to_ranks(Checkpoint& result) const {
    if (!side_file(result, is_accelerates_ ? "random_states_0.pkl" : "trainer_state.json")) {
        throw Error(ErrorKind::usage,
                    refusal("not-its-step", "Without its training state, the target would be no step.")
                        .with({"to", "hf", "Write the model, for a new run to start from"}));
    }
    if (const Diagnostic* no_step = find_code(result.notices, "no-step")) {
        result.notices.push_back(state_lost(no_step->text));
    }
    if (!has_layout_) return;
    if (ranks_ != run_ranks_) tell_of_batch(result);
    fit_generators(result);
    if (is_accelerates_) fit_scheduler(result);
}

void TrainerTarget::tell_of_batch(Checkpoint& result) const {
    const std::string factor = factor_text(run_ranks_, ranks_);
    result.notices.push_back(
        is_accelerates_ ? warning("keep-global-batch",
                                  "The run had {}. For {} to go on alike, keep the global batch: make the loader's "
                                  "batch size {} what it was.",
                                  counted(run_ranks_, "rank"), ranks_, factor)
                        : warning("keep-global-batch",
                                  "The run had {}, and Trainer finds its place in the data by counting steps. On {}, "
                                  "make per_device_train_batch_size times gradient_accumulation_steps {} what it was.",
                                  counted(run_ranks_, "rank"), ranks_, factor));
}

std::string TrainerTarget::generators_name(int rank, int ranks) const {
    if (is_accelerates_) return fmt::format("random_states_{}.pkl", rank);
    return ranks == 1 ? "rng_state.pth" : fmt::format("rng_state_{}.pth", rank);
}

void TrainerTarget::fit_generators(Checkpoint& result) const {
    std::erase_if(result.side_files, [&](const SharedSource& file) {
        if (rank_of_generators(file).value_or(0) < ranks_) return false;
        omit(result.omissions, "the generators of a rank that the target does not have", file->name(),
             Omission::Kind::redundant);
        return true;
    });
    for (SharedSource& file : result.side_files) {
        if (const std::optional<int> rank = rank_of_generators(file)) {
            file = runs::file_called(file, generators_name(*rank, ranks_));
        }
    }
    std::vector<std::string> lacking;
    for (int rank = saved_ranks_; rank < ranks_; ++rank) lacking.push_back(generators_name(rank, ranks_));
    if (lacking.empty()) return;
    result.notices.push_back(
        warning("fresh-generators",
                "The new ranks have no saved generators, and start from the job's seed: the target lacks {}.",
                quote_some(lacking)));
}

/// accelerate steps a scheduler once for each rank, so scripts multiply its lengths by their number. A LambdaLR keeps
/// no lengths, and so stays where it was if its count is scaled too.
void TrainerTarget::fit_scheduler(Checkpoint& result) const {
    const SharedSource file = side_file(result, "scheduler.bin");
    if (!file) return;
    const Value state = torch::read_archive(ByteRange::all_of(file)).root;
    const ValueRef count = state.plain().find("last_epoch");
    const std::int64_t updates = updates_of(result).value_or(0);
    const bool is_known = count.is(ValueKind::integer) && updates > 0;
    // A step that was converted for more ranks has their count, but not their generators.
    const std::int64_t pace = is_known ? count.as_integer() / updates : saved_ranks_;
    if (pace == ranks_ || pace < saved_ranks_ || (is_known && count.as_integer() != pace * updates)) return;
    const std::string factor = factor_text(ranks_, pace);
    if (!is_known || !state.plain().find("lr_lambdas")) {
        result.notices.push_back(
            warning("scheduler-pace",
                    "accelerate steps a scheduler once for each rank, unless it splits batches, so "
                    "this one will go on at {} its pace.",
                    factor));
        return;
    }
    ValueBuilder builder;
    const std::int64_t scaled = updates * ranks_;
    const ValueBuilder::Id edited =
        builder.edited(state, {{"last_epoch", builder.integer(scaled)}, {"_step_count", builder.integer(scaled + 1)}});
    set_side_file(result,
                  memory_source(torch::saved_bytes(std::move(builder).finish(edited)), file->name(), file->label()));
    result.notices.push_back(
        warning("scheduler-scaled",
                "accelerate steps a scheduler once for each rank, so its count of {} is now {}. The "
                "script's warm-up and total steps must be {} what they were.",
                count.as_integer(), scaled, factor));
}

}  // namespace shardwright::api
