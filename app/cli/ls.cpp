#include <fmt/format.h>

#include <algorithm>

#include "app/cli/command.h"
#include "app/cli/figures.h"
#include "app/cli/json_values.h"
#include "app/cli/progress_bar.h"
#include "app/cli/terminal.h"
#include "converters/api/list.h"
#include "core/base/json.h"
#include "core/base/text.h"
#include "core/checkpoint/name_tree.h"

namespace shardwright::cli {
namespace {

struct LsArguments {
    api::ListRequest request;
    bool shards = false;
    bool all = false;
};

/// A group of more values than this is shown as one line.
constexpr std::size_t max_unfolded_values = 8;

std::string numbers_json(const std::vector<std::pair<std::string, int>>& numbers) {
    std::string json;
    for (const auto& [name, number] : numbers) {
        json += fmt::format("{}{}: {}", json.empty() ? "" : ", ", json_string(name), number);
    }
    return "{" + json + "}";
}

std::string layout_json(std::span<const SavedAxis> mesh) {
    std::vector<std::pair<std::string, int>> sizes;
    for (const SavedAxis& axis : mesh) sizes.emplace_back(axis.name, axis.size);
    return mesh.empty() ? "null" : numbers_json(sizes);
}

/// "rank 3 (tp 1, pp 1), "
std::string rank_text(int rank, std::span<const SavedAxis> mesh) {
    if (rank == unknown_rank) return "";
    std::vector<std::string> places;
    for (const SavedAxis& axis : mesh) {
        if (axis.size == 1) continue;
        for (const auto& [name, place] : coordinates_of(rank, {&axis, 1})) {
            places.push_back(fmt::format("{} {}", name, place));
        }
    }
    return fmt::format("rank {}{}, ", rank, places.empty() ? "" : " (" + join(places, ", ") + ")");
}

std::string shards_json(std::span<const Shard> shards, std::span<const SavedAxis> mesh) {
    std::string json;
    for (const Shard& shard : shards) {
        const auto coordinates = coordinates_of(shard.rank, mesh);
        json += fmt::format(R"({}{{"offset": {}, "shape": {}, "file": {}, "rank": {}{}}})",
                            json.empty() ? "\n   " : ",\n   ", json_of(shard.box.origin), json_of(shard.box.shape),
                            json_string(shard.file->name()),
                            shard.rank == unknown_rank ? "null" : std::to_string(shard.rank),
                            coordinates.empty() ? "" : R"(, "coordinates": )" + numbers_json(coordinates));
    }
    return "[" + json + "]";
}

std::vector<std::string> warnings_of(const Checkpoint& checkpoint) {
    std::vector<std::string> warnings;
    warnings.reserve(checkpoint.damage.size());
    for (const Damage& damage : checkpoint.damage) warnings.push_back(damage.message);
    return warnings;
}

void print_listing_as_json(const LsArguments& arguments, const api::ListResult& result) {
    const Checkpoint& checkpoint = result.listing.checkpoint;
    const Totals totals = totals_of(checkpoint);
    print(fmt::format(
        "{{\n \"format\": {},\n \"path\": {},\n \"elements\": {},\n \"bytes\": {},\n \"layout\": {},\n \"tensors\": [",
        json_string(checkpoint.format), json_string(checkpoint.label), totals.elements, totals.bytes,
        layout_json(checkpoint.mesh)));
    for (std::size_t i = 0; i < checkpoint.tensors.size(); ++i) {
        const Tensor& tensor = checkpoint.tensors[i];
        print(fmt::format(R"({}{{"name": {}, "dtype": "{}", "shape": {})", i == 0 ? "\n  " : ",\n  ",
                          json_string(tensor.name), name_of(tensor.dtype), json_of(tensor.shape)));
        if (!tensor.sharding.empty()) print(R"(, "sharding": )" + json_string(tensor.sharding));
        if (!result.hashes.empty()) print(fmt::format(R"(, "sha256": "{}")", result.hashes[i]));
        if (arguments.shards) print(", \"shards\": " + shards_json(tensor.source->shards(), checkpoint.mesh));
        if (arguments.shards && !tensor.source->replicas().empty()) {
            print(", \"replicas\": " + shards_json(tensor.source->replicas(), checkpoint.mesh));
        }
        print("}");
    }
    for (const auto& [bucket, hash] : result.buckets) {
        print(fmt::format(R"({}{{"name": {}, "dtype": "{}", "shape": {}, "sha256": "{}", "is_bucket": true}})", ",\n  ",
                          json_string(bucket.name), name_of(bucket.dtype), json_of(bucket.shape), hash));
    }
    std::vector<std::string> metadata;
    std::vector<std::string> side_files;
    metadata.reserve(checkpoint.metadata.size());
    side_files.reserve(checkpoint.side_files.size());
    for (const auto& [key, text] : checkpoint.metadata) metadata.push_back(json_string(key) + ": " + json_string(text));
    for (const SharedSource& file : checkpoint.side_files) side_files.push_back(file->name());
    print(fmt::format("\n ],\n {},\n \"metadata\": {{{}}},\n \"side_files\": {},\n",
                      json_value_fields(result.listing.values), join(metadata, ", "), json_of(side_files)));
    Diagnostics diagnostics;
    for (const Damage& damage : checkpoint.damage) diagnostics.push_back(damage.diagnostic());
    append(diagnostics, checkpoint.notices);
    print_json_end({}, diagnostics);
}

class TreePrinter {
public:
    TreePrinter(const LsArguments& arguments, const api::ListResult& result)
        : arguments_(arguments), result_(result), table_(columns(arguments)) {}

    void print() {
        NameNode root = make_name_tree(result_.listing);
        // Hashes and shards differ from layer to layer, so one layer cannot stand for the others.
        if (!arguments_.all && !arguments_.shards && !arguments_.request.sha256) fold_repeats(root);
        for (const NameNode& child : root.children) add(child, "", "");
        table_.print();
    }

private:
    static std::vector<Table::Column> columns(const LsArguments& arguments) {
        std::vector<Table::Column> columns{{"NAME"}, {"DTYPE"}, {"SHAPE"}, {"SHARDS", true}, {"SIZE", true}};
        if (arguments.request.sha256) columns.push_back({"SHA-256"});
        return columns;
    }

    /// `branch` leads to this node's label, and `indent` to the lines below it.
    void add(const NameNode& node, const std::string& branch, const std::string& indent) {
        const std::string label = branch + (node.label.empty() ? "(unnamed)" : node.label);
        if (node.tensor != nullptr) {
            add_tensor(node, label, indent);
        } else if (node.value != nullptr) {
            table_.add({label, "= " + describe(node.value->value, arguments_.all ? 200 : 60)}, Style::dim);
        } else if (node.children.empty() ||
                   (node.tensor_count == 0 && node.value_count > max_unfolded_values && !arguments_.all)) {
            table_.add({label, counted(node.value_count, "value")}, Style::dim);
        } else {
            table_.add({label, "", "", "", node.tensor_count > 0 ? format_bytes(node.bytes) : ""}, Style::bold);
            for (const NameNode& child : node.children) {
                const bool is_last = &child == &node.children.back();
                add(child, indent + (is_last ? "└─ " : "├─ "), indent + (is_last ? "   " : "│  "));
            }
        }
    }

    void add_tensor(const NameNode& node, const std::string& label, const std::string& indent) {
        const Tensor& tensor = *node.tensor;
        std::vector<std::string> cells{label, std::string(name_of(tensor.dtype)), format_shape(tensor.shape),
                                       std::to_string(tensor.source->shards().size()), format_bytes(node.bytes)};
        if (!result_.hashes.empty()) {
            cells.push_back(result_.hashes[&tensor - result_.listing.checkpoint.tensors.data()]);
        }
        table_.add(std::move(cells));
        if (!arguments_.shards) return;
        if (!tensor.sharding.empty()) table_.add({indent + "   sharding", tensor.sharding}, Style::dim);
        std::vector<const Shard*> shards;
        for (const Shard& shard : tensor.source->shards()) shards.push_back(&shard);
        std::ranges::stable_sort(shards, {}, [](const Shard* shard) -> const Dims& { return shard->box.origin; });
        for (const Shard* shard : shards) {
            const std::string rank = rank_text(shard->rank, result_.listing.checkpoint.mesh);
            table_.add({indent + "   " + format_box(shard->box), rank + shard->file->name()}, Style::dim);
        }
    }

    const LsArguments& arguments_;
    const api::ListResult& result_;
    Table table_;
};

void print_listing(const LsArguments& arguments, const api::ListResult& result) {
    const Checkpoint& checkpoint = result.listing.checkpoint;
    TreePrinter(arguments, result).print();
    std::string totals = summary_of(checkpoint);
    if (!result.listing.values.empty()) totals += " · " + counted(result.listing.values.size(), "value");
    print(fmt::format("\n{}\n", styled(Style::bold, totals)));
}

class LsCommand final : public Command {
public:
    void declare(const Syntax& syntax) override {
        syntax.argument("PATH", arguments_.request.input.path, path_help);
        syntax.options({api::flag("shards", arguments_.shards, "Give each shard's box, rank and file"),
                        api::flag("sha256", arguments_.request.sha256,
                                  "Hash each whole tensor, checking stored checksums on the way"),
                        api::flag("all", arguments_.all, "Fold neither repeated layers nor groups of values")});
        syntax.options(api::options_of(arguments_.request.input));
        syntax.examples(R"(  shardwright ls ckpt
  shardwright ls ckpt --include '*.q_proj.*' --shards
  shardwright ls ckpt --json --sha256 > listing.json)");
    }

    int run(const CommonOptions& common) override {
        arguments_.request.engine = common.engine;
        arguments_.request.with_buckets = common.json;
        const api::ListResult result = [&] {
            Progress progress;
            const ProgressBar bar(progress, common.quiet);
            return api::run_list(arguments_.request, progress);
        }();
        common.json ? print_listing_as_json(arguments_, result) : print_listing(arguments_, result);

        const Checkpoint& checkpoint = result.listing.checkpoint;
        print_messages(warnings_of(checkpoint), checkpoint.notices, arguments_.all);
        return checkpoint.damage.empty() ? exit_fine : exit_finding;
    }

private:
    LsArguments arguments_;
};

}  // namespace

std::unique_ptr<Command> make_ls() {
    return std::make_unique<LsCommand>();
}

}  // namespace shardwright::cli
