#include "app/gui/overview/model_card.h"

#include <nlohmann/json.hpp>

#include <QObject>
#include <QRegularExpression>
#include <algorithm>
#include <map>
#include <unordered_set>

#include "converters/model/side_file_kinds.h"
#include "converters/trainers/metrics.h"
#include "core/base/units.h"
#include "views/numbers.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

using views::shown;

/// "Qwen3Moe" for Qwen3MoeForCausalLM. Empty if the checkpoint does not say what it is.
QString family_name_of(const Model& model) {
    const Family* family = model.family;
    if (family == nullptr || !family->section("architecture").is_string()) return shown(model.config.model_type());
    return shown(family->section("architecture").get<std::string>())
        .remove(QRegularExpression("(For[A-Z].*|(LMHead)?Model)$"));
}

std::optional<std::int64_t> step_of(const Document& document) {
    if (document.place.step) return document.place.step;
    for (const NamedValue& named : document.listing.values) {
        const bool is_step = named.name == "step" || named.name == "iteration" || named.name == "global_step" ||
                             named.name == "global_steps";
        if (is_step && named.value.is(ValueKind::integer)) return named.value.as_integer();
    }
    return std::nullopt;
}

struct Census {
    std::int64_t parameters = 0;
    /// Several weights then share an element, so that they cannot be counted.
    bool is_packed = false;
    std::map<DType, std::int64_t> weight_bytes;
};

/// Tied tensors count once.
Census count_into(ModelCard& card, const Checkpoint& checkpoint, const ModelMap& map) {
    Census census;
    std::unordered_set<const TensorSource*> counted;
    for (std::size_t i = 0; i < checkpoint.tensors.size(); ++i) {
        const Tensor& tensor = checkpoint.tensors[i];
        if (!counted.insert(tensor.source.get()).second) continue;
        const Role role = map.tensors[i].role;
        (role == Role::model       ? card.weight_bytes
         : role == Role::optimizer ? card.optimizer_bytes
                                   : card.other_bytes) += tensor.byte_count();
        if (role != Role::model || tensor.quantized_part.index > 0) continue;
        census.parameters += volume(tensor.shape);
        census.weight_bytes[tensor.dtype] += tensor.byte_count();
        const bool is_code = kind_of(tensor.dtype) != NumberKind::floating && tensor.dtype != DType::int8;
        census.is_packed = census.is_packed || (is_code && !tensor.quantized_with.empty());
    }
    for (const SharedSource& file : checkpoint.side_files) card.other_bytes += file->size();
    return census;
}

}  // namespace

ModelCard ModelCard::of(const Document& document, const ModelMap& map) {
    const Checkpoint& checkpoint = document.checkpoint();
    ModelCard card;
    const Census census = count_into(card, checkpoint, map);
    card.title = document.looks_like_adapter ? QObject::tr("LoRA adapter") : family_name_of(document.description);
    if (card.title.isEmpty()) card.title = short_name_of(document.place.opened());
    if (census.is_packed) {
        card.title += QObject::tr(", quantised");
    } else if (census.parameters > 0) {
        card.title += QObject::tr(", %1 parameters").arg(shown(format_magnitude(census.parameters)));
    }

    QStringList& facts = card.facts;
    if (map.layer_count > 0) facts << shown(counted(map.layer_count, "layer"));
    if (map.expert_count > 0) facts << shown(counted(map.expert_count, "expert"));
    const auto usual = std::ranges::max_element(census.weight_bytes, {}, [](const auto& type) { return type.second; });
    if (usual != census.weight_bytes.end()) facts << shown(name_of(usual->first));
    if (const std::optional<std::int64_t> step = step_of(document)) facts << QObject::tr("step %1").arg(*step);
    const runs::Metrics metrics = runs::metrics_of({checkpoint});
    if (metrics.loss) facts << shown(metrics.loss_name) + ' ' + views::number_text(*metrics.loss);
    if (metrics.learning_rate) facts << QObject::tr("learning rate %1").arg(views::number_text(*metrics.learning_rate));
    const bool has_tokenizer = std::ranges::any_of(checkpoint.side_files, [](const SharedSource& file) {
        return side_file_kind(original_name(file->name())) == SideFileKind::vocabulary;
    });
    facts << (has_tokenizer ? QObject::tr("tokenizer present") : QObject::tr("no tokenizer"));
    if (!checkpoint.mesh.empty()) facts << shown(layout_text(checkpoint.mesh)).replace(',', ' ');
    return card;
}

}  // namespace shardwright::gui
