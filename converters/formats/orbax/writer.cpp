#include "core/engine/writer.h"

#include <algorithm>
#include <chrono>

#include "converters/formats/model_parts.h"
#include "converters/formats/orbax/new_tree.h"
#include "converters/formats/orbax/orbax.h"
#include "converters/formats/orbax/outline.h"
#include "converters/formats/orbax/tunix.h"
#include "converters/formats/plain_entries.h"
#include "core/base/error.h"
#include "core/base/json.h"
#include "core/base/text.h"

namespace shardwright::orbax {
namespace {

using Part = Destination::Part;

constexpr std::string_view title = "Orbax";
/// Both of Orbax's interfaces take these, whereas its classic one refuses the handlers of `ocp.v1`.
constexpr const char* tree_handler =
    "orbax.checkpoint._src.handlers.standard_checkpoint_handler.StandardCheckpointHandler";
constexpr const char* json_handler = "orbax.checkpoint._src.handlers.json_checkpoint_handler.JsonCheckpointHandler";

std::int64_t unix_nanoseconds() {
    return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

class Planner {
public:
    Planner(const Checkpoint& checkpoint, const Placement& placement, bool wants_step)
        : checkpoint_(checkpoint),
          placement_(placement),
          original_(checkpoint),
          outline_(checkpoint, original_, wants_step) {}

    PlannedTree plan() && {
        Plan& plan = draft_.plan;
        draft_.nanoseconds = unix_nanoseconds();
        plan.tensors.resize(checkpoint_.tensors.size());
        require_tree_arrays(checkpoint_.tensors);
        gather_leaves();
        const Arrays arrays{checkpoint_.tensors, placement_,
                            array_forms(checkpoint_, placement_, original_, plan.notices)};
        for (const auto& [destination, leaves] : leaves_) {
            if (destination.part == Part::tree) add_tree(destination.name, leaves, arrays);
            if (destination.part == Part::json) add_json(destination.name, leaves);
        }
        add_record();
        omit_metadata(checkpoint_, plan.omissions);
        if (original_.is_step() && !outline_.is_step()) {
            plan.notices.push_back(
                note("item-not-step",
                     "The names no longer start with those of items, so the target is one item, not a step."));
        }
        return std::move(draft_);
    }

private:
    void gather_leaves() {
        const auto can_hold = [&](const Entry& entry, ValueRef value) {
            const auto [destination, keys] = outline_.place(entry);
            if (destination.part != Part::tree) return is_json(value);
            return is_tree_value(keys.empty() ? lone_leaf_key : name_of(keys), value);
        };
        values_ = plain_values(checkpoint_, title, can_hold, draft_.plan);
        std::vector<const Entry*> entries;
        const auto add = [&](const Entry& entry, std::optional<std::size_t> tensor, const Value& value) {
            auto [destination, keys] = outline_.place(entry);
            leaves_[destination].push_back({&entry, std::move(keys), tensor, value});
            entries.push_back(&entry);
        };
        for (std::size_t i = 0; i < checkpoint_.tensors.size(); ++i) add(checkpoint_.tensors[i], i, {});
        for (const PlainValue& value : values_) add(value, std::nullopt, value.value);
        require_usable_names(entries, title);
        notice_lost_classes(entries, title, draft_.plan.notices);
        for (auto& [destination, leaves] : leaves_) arrange(leaves);
    }

    /// Null if nothing goes there.
    [[nodiscard]] const std::vector<Leaf>* leaves_at(Part part, const std::string& name) const {
        const auto found = leaves_.find({part, name});
        return found != leaves_.end() ? &found->second : nullptr;
    }

    /// Records the item's handler, and returns its folder.
    std::string add_item(const std::string& name, ItemKind kind) {
        std::string handler = original_.handler_of(name, kind);
        if (handler.empty()) handler = kind == ItemKind::tree ? tree_handler : json_handler;
        handlers_.push_back((outline_.is_step() ? json_string(name) + ": " : "") + json_string(handler));
        return outline_.is_step() ? name + "/" : "";
    }

    void add_tree(const std::string& name, const std::vector<Leaf>& leaves, const Arrays& arrays) {
        const auto* custom = leaves_at(Part::tree_metadata, name);
        plan_tree(draft_, add_item(name, ItemKind::tree), leaves, arrays,
                  custom != nullptr ? json_of(*custom) : "null");
    }

    void add_json(const std::string& name, const std::vector<Leaf>& leaves) {
        const SourceTree::SavedItem* saved = original_.find(name, ItemKind::json);
        const std::string usual_file = name == metrics_key ? metrics_key : "metadata";
        const std::string file = saved != nullptr ? saved->json_file : usual_file;
        // A lone document that is no dict is listed under the name of its file.
        const Leaf& first = leaves.front();
        const bool is_whole =
            name.empty() && leaves.size() == 1 && first.entry->name == file && !first.value.plain().is(ValueKind::dict);
        draft_.add_file(add_item(name, ItemKind::json) + file,
                        is_whole ? python_json_of(first.value) : json_of(leaves));
    }

    void add_record() {
        if (handlers_.empty()) throw Error(ErrorKind::unsupported, "it has no tensor and no value that Orbax can hold");
        const auto field = [&](const char* name) {
            const auto* leaves = leaves_at(Part::record, name);
            return leaves != nullptr ? json_of(*leaves) : "{}";
        };
        if (outline_.is_step() && original_.has_marker()) draft_.add_file(marker_name, "");
        draft_.add_file(
            step_metadata_name,
            fmt::format(R"({{"item_handlers": {0}, "metrics": {1}, "performance_metrics": {{}}, )"
                        R"("init_timestamp_nsecs": {2}, "commit_timestamp_nsecs": {2}, "custom_metadata": {3}}})",
                        outline_.is_step() ? "{" + join(handlers_, ", ") + "}" : handlers_.front(), field(metrics_key),
                        draft_.nanoseconds, field(custom_metadata_key)));
        draft_.add_file(commit_name, "");
    }

    const Checkpoint& checkpoint_;
    const Placement& placement_;
    SourceTree original_;
    Outline outline_;
    PlannedTree draft_;
    std::vector<PlainValue> values_;
    std::map<Destination, std::vector<Leaf>> leaves_;
    std::vector<std::string> handlers_;
};

class OrbaxWriter final : public Writer {
public:
    explicit OrbaxWriter(PlannedTree draft) : draft_(std::move(draft)) {}

    [[nodiscard]] const Plan& plan() const override { return draft_.plan; }

    void finish(const OutputFiles& files, const Receipts& /*receipts*/, Progress& /*progress*/) const override {
        for (const auto& [file, content] : draft_.contents) files[file].write(0, content);
    }

private:
    PlannedTree draft_;
};

std::string last_name_of(const std::filesystem::path& path) {
    return (path.has_filename() ? path : path.parent_path()).filename().string();
}

PlannedTree draft_for(const Checkpoint& checkpoint, const WriteOptions& options, bool wants_step) {
    return Planner(checkpoint, options.placement ? *options.placement : place_as_stored(checkpoint), wants_step).plan();
}

}  // namespace

std::unique_ptr<Writer> make_writer(const Checkpoint& checkpoint, const WriteOptions& options) {
    return std::make_unique<OrbaxWriter>(draft_for(checkpoint, options, false));
}

std::unique_ptr<Writer> make_tunix_step_writer(const Checkpoint& checkpoint, const WriteOptions& options) {
    PlannedTree draft = draft_for(with_tunix_keys(checkpoint), options, true);
    const std::string name = last_name_of(options.target);
    if (const auto number = step_number_in(name); !number || std::to_string(*number) != name) {
        draft.plan.notices.push_back(warning("tunix-step-name",
                                             "Unless its options give another form, Tunix finds only steps that are "
                                             "named by their plain number, and '{}' is not.",
                                             name));
    }
    return std::make_unique<OrbaxWriter>(std::move(draft));
}

std::unique_ptr<Writer> make_tunix_writer(const Checkpoint& checkpoint, const WriteOptions& options) {
    if (step_number_in(last_name_of(options.target))) return make_tunix_step_writer(checkpoint, options);
    PlannedTree draft = draft_for(with_tunix_keys(checkpoint), options, true);
    // Tunix counts on from the number of the step that it restores.
    const std::int64_t step =
        checkpoint.format == "orbax" ? step_number_in(last_name_of(checkpoint.label)).value_or(0) : 0;
    for (PlannedFile& file : draft.plan.files) file.name = fmt::format("{}/{}", step, file.name);
    draft.plan.notices.push_back(
        note("tunix-run", "Tunix finds a step by its number, so the target is a run that holds step {}.", step));
    return std::make_unique<OrbaxWriter>(std::move(draft));
}

}  // namespace shardwright::orbax
