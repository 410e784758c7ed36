#include "converters/transforms/optimizer/pytorch_forms.h"

#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <set>
#include <unordered_map>

#include "converters/formats/torch/torch.h"
#include "converters/model/named_state.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"

namespace shardwright::optimizer {
namespace {

void read_scheduler(const Checkpoint& checkpoint, State& state) {
    std::string name = scheduler_in(checkpoint);
    if (name.empty()) return;
    state.scheduler = Values::of(value_at(checkpoint, name));
    const bool is_in_list = name.ends_with("s.0");
    state.origin.progress.push_back(is_in_list ? name.substr(0, name.size() - 2) : name);
}

void read_position(const Checkpoint& checkpoint, State& state) {
    const auto take = [&](const Entry& entry, LoopCounter counter, std::optional<std::int64_t> count) {
        if (!count || state.position.*counter) return;
        state.position.*counter = count;
        state.origin.progress.push_back(entry.name);
    };
    for (const Tensor& tensor : checkpoint.tensors) {
        if (const LoopCounter counter = counter_named(tensor.name)) take(tensor, counter, count_in(tensor));
    }
    for (const Item& item : checkpoint.items) {
        const LoopCounter counter = counter_named(item.name);
        const Value value = counter != nullptr ? in_entry(item.name, item.load) : Value();
        if (value.is(ValueKind::integer)) take(item, counter, value.as_integer());
    }
}

/// What the entries have not told may be in the files that the step has beside them.
void read_progress_beside(const Checkpoint& step, State& state) {
    static const RE2 tells_progress(R"((.*/)?(scheduler\.(pt|bin)|meta\.pt|rank0\.pt))");
    std::vector<SharedSource> files = step.side_files;
    for (const StepPart& part : step.parts) {
        if (part.kind == StepPart::Kind::state) files.insert(files.end(), part.files.begin(), part.files.end());
    }
    for (const SharedSource& file : files) {
        if (!RE2::FullMatch(file->name(), tells_progress)) continue;
        const Checkpoint saved = torch::open_one_file(file);
        State told{.position = state.position};
        read_position(saved, told);
        read_scheduler(saved, told);
        if (file->name().starts_with("scheduler")) told.scheduler = Values::of(value_at(saved, ""));
        state.position = told.position;
        if (!state.scheduler.members().empty() || !told.scheduler.find("last_epoch")) continue;
        state.scheduler = told.scheduler;
        state.origin.progress.push_back(file->name());
    }
}

/// A tensor of another optimizer, or a master copy under a name of the loop's own, is not among them: it must not be
/// left out without a harm.
void find_own_state(const Checkpoint& checkpoint, State::Origin& origin) {
    static const RE2 first_key(R"((?:(?:app|state)\.)*[^.]+)");
    static const RE2 of_a_module(R"(\._(extra_state|packed_params))");
    std::vector<std::string> taken = origin.optimizer;
    taken.insert(taken.end(), origin.progress.begin(), origin.progress.end());
    if (checkpoint.settings) taken.emplace_back("args");  // Megatron's, which describe the model.
    const auto root_of = [](std::string_view name) {
        re2::StringPiece rest(name.data(), name.size());
        return std::string(RE2::Consume(&rest, first_key) ? name.substr(0, name.size() - rest.size()) : name);
    };
    // A dict is named as a whole, unless some of it stays.
    std::set<std::string> shared;
    std::vector<std::string> names;
    const auto add = [&](const Entry& entry, bool is_own) {
        const auto holds = [&](const std::string& root) { return is_within(entry.name, root); };
        if (is_own && std::ranges::none_of(taken, holds)) {
            names.push_back(entry.name);
        } else {
            shared.insert(root_of(entry.name));
        }
    };
    for (const Tensor& tensor : checkpoint.tensors) {
        const bool is_random = tensor.dtype == DType::uint8 && root_of(tensor.name).find("rng") != std::string::npos;
        add(tensor, role_of(tensor) == Role::bookkeeping || is_random);
    }
    for (const Item& item : checkpoint.items) {
        const bool is_models = role_of(item) == Role::model && item.is_foreign_tensor;
        add(item, !is_models && !RE2::PartialMatch(item.name, of_a_module));
    }
    std::set<std::string> own;
    for (const std::string& name : names) own.insert(shared.contains(root_of(name)) ? name : root_of(name));
    for (const SharedSource& file : checkpoint.side_files) {
        const std::string& name = file->name();
        if (is_training_file(name) && name.find("opt") == std::string::npos &&
            name.find("sched") == std::string::npos) {
            own.insert(name);
        }
    }
    origin.own.assign(own.begin(), own.end());
}

bool is_loops_save(const Checkpoint& checkpoint) {
    return find_named(checkpoint).has_value();
}

bool is_torchtitans_save(const Checkpoint& checkpoint) {
    const bool counts_steps = checkpoint.find_tensor("train_state.step") != nullptr ||
                              std::ranges::count(checkpoint.items, "train_state.step", &Item::name) > 0;
    const std::optional<NamedLayout> layout = counts_steps ? find_named(checkpoint) : std::nullopt;
    return layout && layout->is_flattened;
}

State read_loops_save(const Model& model) {
    const Checkpoint& checkpoint = model.checkpoint;
    State state = read_named(checkpoint, find_named(checkpoint).value_or(NamedLayout()));
    read_scheduler(checkpoint, state);
    read_position(checkpoint, state);
    read_progress_beside(checkpoint, state);
    find_own_state(checkpoint, state.origin);
    return state;
}

}  // namespace

LoopCounter counter_named(const std::string& name) {
    static const RE2 pattern(
        R"((?:(?:app|state|train_state|trainer|extra_state)\.)*)"
        R"((?:((?:global_)?steps?|iteration|iter_num|timestamp\.Timestamp\.batch))"
        R"(|((?:consumed|global)_(?:train_)?samples|samples_seen|timestamp\.Timestamp\.sample))"
        R"(|consumed_(?:train_)?tokens|(?:global_train_)?tokens_seen|timestamp\.Timestamp\.token))");
    std::string step;
    std::string samples;
    if (!RE2::FullMatch(name, pattern, &step, &samples)) return nullptr;
    return !step.empty() ? &Position::step : !samples.empty() ? &Position::samples : &Position::tokens;
}

std::string scheduler_in(const Checkpoint& checkpoint) {
    constexpr std::string_view key = ".last_epoch";
    std::string found;
    for (const Item& item : checkpoint.items) {
        std::string name;
        if (item.name.ends_with(key)) {
            name = item.name.substr(0, item.name.size() - key.size());
        } else if (item.name.find("sched") != std::string::npos) {
            const Value value = in_entry(item.name, item.load);
            if (value.plain().find("last_epoch")) name = item.name;
            if (value.is(ValueKind::list) && value.size() == 1 && value[0].find("last_epoch")) name = item.name + ".0";
        }
        if (!name.empty() && (found.empty() || name.size() < found.size())) found = name;
    }
    return found;
}

const Form pytorch_form{"PyTorch", is_loops_save, read_loops_save, nullptr, write_loops_save};
const Form torchtitan_form{"torchtitan", is_torchtitans_save, read_loops_save, nullptr, write_torchtitans_save};

}  // namespace shardwright::optimizer
