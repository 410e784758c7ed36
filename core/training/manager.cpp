#include "core/training/manager.h"

#include <algorithm>
#include <array>

#include "core/checkpoint/value_builder.h"
#include "core/checkpoint/value_walk.h"
#include "core/ranks/message.h"
#include "core/training/collective.h"
#include "core/training/detail/step_folder.h"
#include "core/training/detail/stored_values.h"

namespace shardwright::training {
namespace {

constexpr const char* model_item = "model_params";
constexpr const char* optimizer_item = "optimizer_state";
constexpr const char* metadata_item = "custom_metadata";

ValueBuilder::Id add_values(ValueBuilder& builder, const State& state) {
    const auto* dict = std::get_if<State::Members>(&state.content());
    if (dict == nullptr) return state.value() ? builder.copy(state.value()) : ValueBuilder::none();
    std::vector<ValueBuilder::Member> members;
    members.reserve(dict->size());
    for (const auto& [key, member] : *dict) members.emplace_back(key, add_values(builder, member));
    return builder.dict(members);
}

/// One value, since Orbax keeps the metadata as one piece of JSON.
Value as_value(const State& values) {
    ValueBuilder builder;
    const ValueBuilder::Id root = in_context("the step's metadata", [&] { return add_values(builder, values); });
    return std::move(builder).finish(root);
}

/// The format tunix has no other place than the metadata for the items' plain values, and keeps them under these keys.
constexpr std::array reserved_keys{model_item, optimizer_item};

Value metadata_of(const State& metadata) {
    for (const char* key : reserved_keys) {
        if (!metadata.members().contains(key)) continue;
        throw Error(ErrorKind::usage, "the metadata cannot have the key '{}', which names one of the step's items",
                    key);
    }
    return as_value(metadata);
}

State as_state(ValueRef value, std::size_t depth = 0) {
    if (!value.is(ValueKind::dict) || depth > max_nesting) return Value(value);
    State dict;
    for (std::size_t i = 0; i < value.size(); ++i) dict[member_name(value, i)] = as_state(value[i], depth + 1);
    return dict;
}

/// Puts a caller's state into a larger one for a while. References into it stay valid.
class Loan {
public:
    Loan(State& own, State& place) : own_(own), place_(place) { std::swap(own_, place_); }
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    ~Loan() { own_ = std::move(place_); }

private:
    State& own_;
    State& place_;
};

}  // namespace

BasicCheckpointManager::BasicCheckpointManager(const Backend& backend, std::filesystem::path root, Communicator& ranks,
                                               ManagerOptions options)
    : ranks_(ranks), options_(std::move(options)), checkpointer_(backend, ranks, options_.checkpointer) {
    options_.keep.check();
    if (const auto* interval = std::get_if<Steps>(&options_.interval); interval != nullptr && interval->count < 1) {
        throw Error(ErrorKind::usage, "an interval must be at least 1 step");
    }
    const Format& format =
        writable_format(options_.format.empty() ? backend.folder_format : options_.format, backend.formats);
    if (format.name == backend.file_format) {
        throw Error(ErrorKind::usage, "a step is a folder, so a manager cannot save in the format {}", format.name);
    }
    options_.format = format.name;
    if (!root.empty()) {
        folder_ = std::make_shared<detail::StepFolder>(backend, std::move(root), options_.format, options_.keep);
    }
}

std::vector<std::int64_t> BasicCheckpointManager::steps() {
    if (!folder_) return {};
    const std::string packed =
        ask_first_rank(ranks_, "listing steps", [&] { return detail::Packer().dims(folder_->numbers()).finish(); });
    return detail::Unpacker(packed).dims();
}

std::optional<std::int64_t> BasicCheckpointManager::latest_step() {
    const std::vector<std::int64_t> all = steps();
    return all.empty() ? std::nullopt : std::optional(all.back());
}

bool BasicCheckpointManager::is_due(std::int64_t step) {
    if (const auto* interval = std::get_if<Steps>(&options_.interval)) return step % interval->count == 0;
    if (!newest_) return true;
    const auto has_passed = [&] {
        const auto interval = std::get<std::chrono::duration<double>>(options_.interval);
        return std::chrono::steady_clock::now() - last_time_ >= interval ? "yes" : "no";
    };
    return ask_first_rank(ranks_, "reading the clock", has_passed) == "yes";
}

bool BasicCheckpointManager::save(std::int64_t step, const State& model_params, const State& optimizer_state,
                                  const StepOptions& options) {
    if (!folder_) return false;
    if (step < 0) throw Error(ErrorKind::usage, "a step cannot be negative, as {} is", step);
    if (!has_looked_) newest_ = latest_step();
    has_looked_ = true;
    if (checkpointer_.poll() && newest_ >= step) newest_ = latest_step();  // Its save may have failed.
    if (newest_ == step) return false;
    if (newest_ > step) {
        throw Error(ErrorKind::usage,
                    "{} has step {}, so step {} would never be resumed from. Restore the latest step, or else remove "
                    "the later ones or use another root.",
                    folder_->root().string(), newest_.value_or(0), step);
    }
    if (!options.force && !is_due(step)) return false;

    State state{{model_item, model_params}, {optimizer_item, optimizer_state}};
    run_together(ranks_, "describing a step", [&] {
        if (!options.metadata.members().empty()) state[metadata_item] = metadata_of(options.metadata);
        State metrics;
        for (const auto& [name, value] : options.metrics) metrics[name] = value;
        if (!options.metrics.empty()) state[detail::metrics_item] = as_value(metrics);
    });
    const SaveOptions saving{.format = options_.format,
                             .overwrite = folder_->is_leftover(step),
                             .on_commit = [folder = folder_, step](const auto&) { folder->tidy_before(step); }};
    if (options_.async) {
        checkpointer_.async_save(state, folder_->path_for(step), saving);
    } else {
        checkpointer_.save(state, folder_->path_for(step), saving);
    }
    newest_ = step;
    last_time_ = std::chrono::steady_clock::now();
    return true;
}

Restored BasicCheckpointManager::maybe_restore(State& model_params, State& optimizer_state,
                                               const RestoreOptions& options) {
    if (!folder_) return {};
    wait();
    const std::string answer = ask_first_rank(ranks_, "choosing a step", [&] {
        const std::optional<SavedStep> chosen = folder_->choose(options.step);
        return chosen ? detail::Packer().number(chosen->number).text(chosen->path.string()).finish() : "";
    });
    if (answer.empty()) return {};
    detail::Unpacker chosen(answer);
    Restored restored{true, chosen.number()};

    LoadOptions loading = options.load;
    loading.transform = [&](Checkpoint step) {
        if (const Value metadata = detail::StoredValues(step.items).find(metadata_item)) {
            restored.metadata = as_state(metadata);
            if (auto* members = std::get_if<State::Members>(&restored.metadata.content())) {
                for (const char* key : reserved_keys) members->erase(key);
            }
        }
        return options.load.transform ? options.load.transform(std::move(step)) : std::move(step);
    };
    State state;
    const Loan model(model_params, state[model_item]);
    const Loan optimizer(optimizer_state, state[optimizer_item]);
    restored.report = checkpointer_.load(state, chosen.text(), loading);
    last_time_ = std::chrono::steady_clock::now();
    return restored;
}

Restored BasicCheckpointManager::maybe_restore(State& model_params, const RestoreOptions& options) {
    State no_optimizer;
    return maybe_restore(model_params, no_optimizer, options);
}

}  // namespace shardwright::training
