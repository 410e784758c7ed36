#include "converters/model/layout/saved_layout.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/error.h"
#include "core/base/text.h"

namespace shardwright {
namespace {

std::optional<std::int64_t> count_in(ValueRef settings, std::string_view name) {
    const ValueRef count = settings.plain().find(name);
    return count.is(ValueKind::integer) && count.as_integer() > 0 ? std::optional(count.as_integer()) : std::nullopt;
}

bool has_flag(ValueRef settings, std::string_view name) {
    const ValueRef flag = settings.plain().find(name);
    return flag.is(ValueKind::boolean) && flag.as_boolean();
}

/// The layers in each part of a drawing such as "Et*3|(tt|)*29,m|L": `t` is a layer, `|` ends a part, `*` repeats.
std::vector<std::int64_t> layers_drawn_in(std::string_view drawing) {
    std::string spelled;
    std::size_t group = 0;
    std::size_t repeated = 0;  // Where what a `*` would repeat starts.
    for (std::size_t i = 0; i < drawing.size(); ++i) {
        if (drawing[i] == '(') {
            group = spelled.size();
        } else if (drawing[i] == ')') {
            repeated = std::min(group, spelled.size());
        } else if (drawing[i] == '*') {
            const std::string_view digits =
                drawing.substr(i + 1, drawing.find_first_not_of("0123456789", i + 1) - i - 1);
            const std::string unit = spelled.substr(repeated);
            spelled.resize(repeated);
            const std::int64_t times = unit.empty() ? 0 : parse_integer(digits).value_or(0);
            for (std::int64_t n = 0; n < times && std::ssize(spelled) < Mesh::max_ranks; ++n) spelled += unit;
            i += digits.size();
        } else {
            repeated = spelled.size();
            spelled += drawing[i];
        }
    }
    std::vector<std::int64_t> counts;
    for (const std::string_view part : split(spelled, '|')) counts.push_back(std::ranges::count(part, 't'));
    return counts;
}

/// The same for a list of parts, each a list of names such as "embedding" and "decoder".
std::vector<std::int64_t> layers_listed_in(ValueRef parts) {
    std::vector<std::int64_t> counts(parts.size());
    for (std::size_t i = 0; i < parts.size(); ++i) {
        for (std::size_t k = 0; parts[i].is(ValueKind::list) && k < parts[i].size(); ++k) {
            if (parts[i][k].is(ValueKind::text) && parts[i][k].as_string() == "decoder") ++counts[i];
        }
    }
    return counts;
}

/// The same for a HybridModel's pattern such as "M-M-|M*/MM", in which `|` ends a part, and `/` the model's own layers.
std::vector<std::int64_t> layers_in_pattern(std::string_view pattern) {
    std::vector<std::int64_t> counts;
    for (const std::string_view part : split(pattern.substr(0, pattern.find('/')), '|')) {
        counts.push_back(std::ssize(part));
    }
    return counts;
}

/// "layers=3+4+4+3" for a pipeline that the settings make uneven, or "".
std::string uneven_layers_in(ValueRef settings, int stages, int chunks) {
    std::vector<std::int64_t> counts;
    const ValueRef drawn = settings.plain().find("pipeline_model_parallel_layout");
    const ValueRef pattern = settings.plain().find("hybrid_layer_pattern");
    const auto first = count_in(settings, "decoder_first_pipeline_num_layers");
    const auto last = count_in(settings, "decoder_last_pipeline_num_layers");
    const int has_embedding = has_flag(settings, "account_for_embedding_in_pipeline_split") ? 1 : 0;
    const int has_loss = has_flag(settings, "account_for_loss_in_pipeline_split") ? 1 : 0;
    const std::int64_t layers = count_in(settings, "num_layers").value_or(0);
    const std::int64_t parts = std::int64_t{stages} * chunks;
    if (stages < 2 || parts > Mesh::max_ranks) return "";
    if (pattern.is(ValueKind::text) && pattern.as_string().find('|') != std::string_view::npos) {
        counts = layers_in_pattern(pattern.as_string());
    } else if (drawn.is(ValueKind::text)) {
        counts = layers_drawn_in(drawn.as_string());
    } else if (drawn.is(ValueKind::list)) {
        counts = layers_listed_in(drawn);
    } else if (first || last) {
        const int others = std::max(stages - (first ? 1 : 0) - (last ? 1 : 0), 1);
        std::vector<std::int64_t> of_stages(stages, (layers - first.value_or(0) - last.value_or(0)) / others);
        of_stages.front() = first.value_or(of_stages.front());
        of_stages.back() = last.value_or(of_stages.back());
        for (std::int64_t part = 0; part < parts; ++part) counts.push_back(of_stages[part % stages] / chunks);
    } else if (has_embedding + has_loss > 0) {
        counts.assign(parts, (layers + has_embedding + has_loss) / parts);
        counts.front() -= has_embedding;
        counts.back() -= has_loss;
    }
    return std::ssize(counts) == parts ? fmt::format("layers={}", fmt::join(counts, "+")) : "";
}

/// A trainer lists its axes from the fastest to the slowest, and among them those that add no ranks.
Mesh trainers_mesh(const Checkpoint& checkpoint) {
    std::vector<std::string> terms;
    std::vector<std::string> order;
    std::map<std::string, int> sizes;
    for (const SavedAxis& axis : checkpoint.mesh) {
        sizes[axis.name] = axis.size;
        if (axis.size == 1 && !terms.empty()) continue;
        terms.push_back(fmt::format("{}={}", axis.name, axis.size));
        if (axis.name != "ep" && axis.name != "vpp") order.push_back(axis.name);
    }
    if (!order.empty()) terms.push_back("order=" + join(order, "-"));
    const auto expert_tp = count_in(checkpoint.settings, "expert_tensor_parallel_size");
    if (expert_tp && count_in(checkpoint.settings, "num_experts")) terms.push_back(fmt::format("etp={}", *expert_tp));
    std::string layers = uneven_layers_in(checkpoint.settings, sizes["pp"], std::max(sizes["vpp"], 1));
    if (!layers.empty()) terms.push_back(std::move(layers));
    return Mesh::parse(join(terms, ","));
}

}  // namespace

std::optional<Mesh> saved_mesh(const Checkpoint& checkpoint) {
    if (checkpoint.mesh.empty()) return std::nullopt;
    const auto is_a_trainers = [](const SavedAxis& axis) { return axis.stride > 0 || axis.name == "vpp"; };
    try {
        if (std::ranges::any_of(checkpoint.mesh, is_a_trainers)) return trainers_mesh(checkpoint);
        std::vector<MeshAxis> axes;
        axes.reserve(checkpoint.mesh.size());
        for (const SavedAxis& axis : checkpoint.mesh) axes.push_back({axis.name, axis.size});
        return Mesh(std::move(axes));
    } catch (const Error&) {
        return std::nullopt;
    }
}

std::optional<Layout> layout_of(const Checkpoint& checkpoint) {
    std::optional<Mesh> mesh = saved_mesh(checkpoint);
    if (!mesh) return std::nullopt;
    Layout layout{std::move(*mesh)};
    for (const Tensor& tensor : checkpoint.tensors) {
        if (auto spec = saved_spec(tensor)) layout.specs.emplace(tensor.name, std::move(*spec));
    }
    return layout;
}

}  // namespace shardwright
