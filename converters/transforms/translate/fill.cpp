#include "converters/transforms/translate/fill.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>

#include "converters/model/config_json.h"
#include "converters/model/expected_tensors.h"
#include "converters/transforms/translate/vocabulary.h"
#include "core/base/error.h"
#include "core/base/text.h"

namespace shardwright::recipes {
namespace {

constexpr std::string_view prediction_module = "mtp.";

/// Tells which part of a model a weight belongs to.
class SpareParts {
public:
    explicit SpareParts(const Model& base) : tensors_(tensors_of(base)) {
        if (tensors_) layers_ = tensors_->layers();
        const Json count = base.config.value("num_hidden_layers");
        if (count.is_number_integer()) layer_count_ = count.get<std::int64_t>();
    }

    /// How the names of that part start. "" for the language model, which every trainer has.
    [[nodiscard]] std::string part_of(const std::string& name) const {
        if (!layers_.empty() && name.starts_with(layers_)) {
            const std::string key = name.substr(layers_.size(), name.find('.', layers_.size()) - layers_.size());
            return layer_count_ && parse_integer(key) >= layer_count_ ? layers_ + key + "." : "";
        }
        if (tensors_ && (name.starts_with(tensors_->root()) || name == tensors_->head())) return "";
        const std::size_t start = name.starts_with("model.") ? name.find('.') + 1 : 0;
        const std::string part = name.substr(0, name.find('.', start) + 1);
        // In an unknown family, a module without modules of its own is an embedding, a norm or a head.
        return tensors_ || name.find('.', part.size()) != std::string::npos ? part : "";
    }

    [[nodiscard]] bool is_for_prediction(const std::string& part) const {
        return part == prediction_module || (!layers_.empty() && part.starts_with(layers_));
    }

    /// The tensors of `base` by part, for the parts that `hf` has nothing of.
    [[nodiscard]] std::map<std::string, std::vector<Tensor>> absent(const Checkpoint& hf,
                                                                    const Checkpoint& base) const {
        std::set<std::string> present{""};
        for (const Tensor& tensor : hf.tensors) present.insert(part_of(tensor.name));
        std::map<std::string, std::vector<Tensor>> parts;
        for (const Tensor& tensor : base.tensors) {
            if (const std::string part = part_of(tensor.name); !present.contains(part)) parts[part].push_back(tensor);
        }
        return parts;
    }

private:
    std::optional<FamilyTensors> tensors_;
    std::string layers_ = "model.layers.";
    std::optional<std::int64_t> layer_count_;
};

/// The vocabulary may have grown.
void require_same_size(const Model& hf, const Model& base) {
    const auto refuse = [&](const std::string& cause) {
        throw Error(ErrorKind::usage, refusal("other-model", "{} cannot fill it, since it is another model: {}.",
                                              base.checkpoint.label, cause));
    };
    const Json layers = hf.config.value("num_hidden_layers");
    if (const Json others = base.config.value("num_hidden_layers"); hf.config && layers != others) {
        refuse(fmt::format("it has {} layers, not {}", dump_json(others), dump_json(layers)));
    }
    std::map<std::string_view, const Tensor*> own;
    for (const Tensor& tensor : hf.checkpoint.tensors) own[tensor.name] = &tensor;
    bool shares_a_name = false;
    for (const Tensor& tensor : base.checkpoint.tensors) {
        const auto found = own.find(tensor.name);
        if (found == own.end()) continue;
        shares_a_name = true;
        if (found->second->shape == tensor.shape || is_vocabulary_tensor(tensor.name)) continue;
        refuse(fmt::format("its '{}' is {}, not {}", tensor.name, format_shape(tensor.shape),
                           format_shape(found->second->shape)));
    }
    if (!shares_a_name) refuse("it has none of these weights");
}

}  // namespace

void fill_from(Model& hf, const Model& base) {
    require_same_size(hf, base);
    const SpareParts parts(base);
    Checkpoint& checkpoint = hf.checkpoint;
    std::vector<std::string> taken;
    for (auto& [part, tensors] : parts.absent(checkpoint, base.checkpoint)) {
        taken.push_back(part + "*");
        std::ranges::move(tensors, std::back_inserter(checkpoint.tensors));
        // The trainer's settings have said that there are none.
        for (const char* count : {"num_nextn_predict_layers", "num_mtp_layers", "mtp_num_hidden_layers"}) {
            if (!parts.is_for_prediction(part) || !base.config.is_stated(count)) continue;
            config_json::edit(hf, count, dump_json(base.config.value(count)));
        }
    }
    if (taken.empty()) return;
    checkpoint.checksums.insert(checkpoint.checksums.end(), base.checkpoint.checksums.begin(),
                                base.checkpoint.checksums.end());
    checkpoint.files.insert(checkpoint.files.end(), base.checkpoint.files.begin(), base.checkpoint.files.end());
    checkpoint.notices.push_back(note("filled", "Taken from {}: {}.", base.checkpoint.label, quote_some(taken)));
}

void report_unfilled_layers(Model& hf, const Model& base) {
    const SpareParts parts(base);
    std::vector<std::string> lacking;
    for (const auto& [part, tensors] : parts.absent(hf.checkpoint, base.checkpoint)) {
        if (parts.is_for_prediction(part)) lacking.push_back(part + "*");
    }
    if (lacking.empty()) return;
    hf.checkpoint.notices.push_back(
        warning("layers-unfilled",
                "Only the base has {}, for multi-token prediction. transformers never loads that, but speculative "
                "decoding needs it.",
                quote_some(lacking))
            .with({"fill-from", "BASE", "Take it from there"}));
}

}  // namespace shardwright::recipes
