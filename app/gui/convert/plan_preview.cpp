#include "app/gui/convert/plan_preview.h"

#include <QJsonArray>
#include <QJsonDocument>
#include <QJsonObject>
#include <algorithm>
#include <array>
#include <map>
#include <unordered_set>

#include "core/base/units.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

namespace fs = std::filesystem;

constexpr int most_ranks_with_flows = 16;
constexpr std::int64_t largest_config_shown = 16 * mebibyte;
constexpr std::size_t longest_setting = 200;

/// The first of the tensors that have the most shards, before and after together.
int most_telling_tensor(const Conversion& conversion) {
    std::vector<std::size_t> counts;
    for (const Tensor& tensor : conversion.source().tensors) {
        counts.push_back(tensor.source->shards().size() + conversion.plan().tensors[counts.size()].size());
    }
    return static_cast<int>(std::ranges::max_element(counts) - counts.begin());
}

std::vector<SavedAxis> planned_mesh(const Conversion& conversion) {
    const std::optional<Layout>& layout = conversion.job().options().layout;
    if (!layout) return conversion.source().mesh;
    std::vector<SavedAxis> axes;
    for (const MeshAxis& axis : layout->mesh.axes()) {
        axes.push_back({axis.name, axis.size, layout->mesh.stride_of(axes.size())});
    }
    return axes;
}

void add_to_ranks(std::vector<std::int64_t>& bytes, const auto& shards, DType dtype) {
    for (const auto& shard : shards) {
        const auto rank = static_cast<std::size_t>(std::max(shard.rank, 0));
        if (rank >= bytes.size()) bytes.resize(rank + 1);
        bytes[rank] += volume(shard.box.shape) * width_of(dtype);
    }
}

TextRows rows_of_names(const api::PreparedConversion& prepared) {
    TextRows rows;
    std::unordered_set<std::string_view> sources;
    std::unordered_set<std::string_view> targets;
    const std::vector<Omission>& omissions = prepared.report.omissions;
    const auto leave_out = [&](const std::string& name, const std::string& reason) {
        const auto omission = std::ranges::find(omissions, reason, &Omission::reason);
        const bool is_lost = omission != omissions.end() && omission->kind == Omission::Kind::lost;
        rows.push_back({{{name}, {"left out: " + reason}}, is_lost ? Tone::warning : Tone::muted});
    };
    for (const api::TensorOutcome& outcome : prepared.report.outcomes) {
        sources.insert(outcome.name);
        if (outcome.targets.empty()) leave_out(outcome.name, outcome.reason);
        for (const std::string& target : outcome.targets) {
            targets.insert(target);
            rows.push_back({{{outcome.name}, {target}}});
        }
    }
    // Values and side files.
    for (const Omission& omission : omissions) {
        for (const std::string& name : omission.names) {
            if (sources.insert(name).second) leave_out(name, omission.reason);
        }
    }
    for (const Tensor& tensor : prepared.conversion->source().tensors) {
        if (!targets.contains(tensor.name)) rows.push_back({{{"not in the source"}, {tensor.name}}, Tone::accent});
    }
    static constexpr std::array by_interest{Tone::warning, Tone::accent, Tone::plain, Tone::muted};
    std::ranges::stable_sort(rows, {}, [](const TextRow& row) { return std::ranges::find(by_interest, row.tone); });
    return rows;
}

TextRow row_of_file(std::string name, std::int64_t bytes, Tone tone) {
    return {{{std::move(name)}, {format_bytes(bytes), static_cast<double>(bytes)}}, tone};
}

TextRows rows_of_replaced(const fs::path& target) {
    std::error_code failure;
    const auto size_of = [](const fs::path& file) {
        std::error_code ignored;
        return fs::is_regular_file(fs::symlink_status(file, ignored))
                   ? static_cast<std::int64_t>(fs::file_size(file, ignored))
                   : 0;
    };
    if (!fs::is_directory(target, failure)) {
        return {row_of_file(target.filename().string(), size_of(target), Tone::bad)};
    }
    TextRows rows;
    for (fs::recursive_directory_iterator entry(target, failure), end; !failure && entry != end;
         entry.increment(failure)) {
        if (std::error_code ignored; fs::is_directory(entry->symlink_status(ignored))) continue;
        rows.push_back(row_of_file(entry->path().lexically_relative(target).string(), size_of(*entry), Tone::bad));
    }
    std::ranges::sort(rows, natural_less, [](const TextRow& row) { return std::string_view(row.cells[0].text); });
    return rows;
}

using Settings = std::map<std::string, std::string>;

void add_config_keys(Settings& settings, const QString& prefix, const QJsonObject& object) {
    for (auto member = object.begin(); member != object.end(); ++member) {
        const QJsonValue value = member.value();
        if (value.isObject() && !value.toObject().isEmpty()) {
            add_config_keys(settings, prefix + member.key() + '.', value.toObject());
        } else {
            const QByteArray list = QJsonDocument(QJsonArray{value}).toJson(QJsonDocument::Compact);
            settings[(prefix + member.key()).toStdString()] = list.mid(1, list.size() - 2).toStdString();
        }
    }
}

/// The keys of config.json, and the trainer's settings if an item holds them, under that item's name.
Settings settings_in(const Checkpoint& checkpoint) {
    Settings settings;
    for (const SharedSource& file : checkpoint.side_files) {
        if (file->name() != "config.json" || file->size() > largest_config_shown) continue;
        const std::string text = file->read_all(largest_config_shown);
        const QJsonDocument config = QJsonDocument::fromJson(QByteArray::fromStdString(text));
        add_config_keys(settings, {}, config.object());
        if (!config.isObject()) settings["config.json"] = text;
    }
    const bool has_args = std::ranges::any_of(
        checkpoint.items, [](const Item& item) { return item.name == "args" || item.name.starts_with("args."); });
    const ValueRef args = has_args && checkpoint.settings ? checkpoint.settings.plain() : ValueRef();
    for (std::size_t i = 0; args.is(ValueKind::dict) && i < args.size(); ++i) {
        if (!args.key(i).is(ValueKind::text)) continue;
        settings[fmt::format("args.{}", args.key(i).as_string())] = describe(args[i], longest_setting);
    }
    return settings;
}

TextRows rows_of_settings(const Checkpoint& source, const Checkpoint& target) {
    Settings before = settings_in(source);
    const Settings after = settings_in(target);
    TextRows rows;
    for (const auto& [key, value] : after) {
        const auto earlier = before.extract(key);
        const std::string was = earlier ? earlier.mapped() : "";
        rows.push_back({{{key}, {value}, {was}}, earlier && was != value ? Tone::accent : Tone::plain});
    }
    std::ranges::stable_partition(rows, [](const TextRow& row) { return row.tone == Tone::accent; });
    for (const auto& [key, value] : before) rows.push_back({{{key}, {}, {value}}, Tone::muted});
    return rows;
}

}  // namespace

int ranks_that_saved(std::span<const SavedAxis> mesh, int ranks_with_shards) {
    std::int64_t ranks = ranks_with_shards;
    for (const SavedAxis& axis : mesh) ranks = std::max(ranks, std::int64_t{axis.size} * axis.stride);
    return ranks_with_shards > 0 && ranks <= Mesh::max_ranks ? static_cast<int>(ranks) : ranks_with_shards;
}

PlanPreview PlanPreview::of(api::PreparedConversion prepared, const Checkpoint& source, const fs::path& target) {
    PlanPreview preview{std::move(prepared)};
    const Conversion& conversion = *preview.prepared.conversion;
    const api::ConvertReport& report = preview.prepared.report;
    const Checkpoint& written = conversion.source();
    const Plan& plan = conversion.plan();
    std::unordered_set<const TensorSource*> counted_already;  // Tied tensors are stored once.
    for (const Tensor& tensor : source.tensors) {
        if (!counted_already.insert(tensor.source.get()).second) continue;
        add_to_ranks(preview.bytes_before, tensor.source->shards(), tensor.dtype);
    }
    for (std::size_t i = 0; i < written.tensors.size(); ++i) {
        add_to_ranks(preview.bytes_after, plan.tensors[i], written.tensors[i].dtype);
        preview.tensor_names << views::shown(written.tensors[i].name);
    }
    preview.source_ranks = ranks_that_saved(source.mesh, totals_of(source).ranks);
    preview.mesh_before = source.mesh;
    preview.mesh_after = planned_mesh(conversion);
    preview.target_ranks = ranks_that_saved(preview.mesh_after, report.ranks);
    preview.bytes_before.resize(std::max(preview.source_ranks, 1));
    preview.bytes_after.resize(std::max(preview.target_ranks, 1));
    if (std::max(preview.source_ranks, preview.target_ranks) <= most_ranks_with_flows) {
        preview.flows = flows_of(written, plan);
    }
    preview.telling_tensor = most_telling_tensor(conversion);
    preview.names = rows_of_names(preview.prepared);
    for (const PlannedFile& file : report.files) {
        preview.files.push_back(
            row_of_file(plan.is_folder ? file.name : target.filename().string(), file.size, Tone::plain));
    }
    preview.settings = rows_of_settings(source, written);
    if (report.replaced) preview.replaced = rows_of_replaced(report.target);
    return preview;
}

}  // namespace shardwright::gui
