#include <unordered_map>

#include "converters/transforms/translate/directions.h"
#include "core/base/error.h"
#include "core/checkpoint/role.h"

namespace shardwright::recipes {
namespace {

using WeightsByName = std::unordered_map<std::string_view, const Tensor*>;

/// If the name of `tensor` ends in `gate`, its rows must be the columns of the weight whose name ends in `down`.
void require_gated(const Tensor& tensor, const WeightsByName& weights, std::string_view gate, const char* down) {
    const std::string& name = tensor.name;
    if (!name.ends_with(gate) || tensor.shape.empty()) return;
    const auto second = weights.find(name.substr(0, name.size() - gate.size()) + down);
    if (second == weights.end()) return;
    const Dims& shape = second->second->shape;
    if (shape.empty() || shape.back() == tensor.shape[0]) return;
    throw Error(ErrorKind::unsupported, "'{}' would be {} beside '{}' of {}, so this is not a gated MLP", name,
                format_shape(tensor.shape), second->first, format_shape(shape));
}

/// The sizes that the attention of every family has.
class AttentionSizes {
public:
    AttentionSizes(const Mapping& mapping, const std::string& label)
        : heads_(mapping.size("heads")),
          kv_heads_(mapping.size("kv_heads")),
          // The heads of latent attention have several sizes, and its rules cut nothing by them.
          head_size_(mapping.size("kv_lora_rank") > 0 ? 0 : mapping.size("head_size")),
          label_(label) {}

    void check(const Tensor& tensor) const {
        if (tensor.name.ends_with(".k_proj.weight")) require_extent(tensor, 0, kv_heads_);
        if (tensor.name.ends_with(".o_proj.weight")) require_extent(tensor, 1, heads_);
        // Each query may have a gate beside it.
        if (tensor.name.ends_with(".q_proj.weight") && !has_extent(tensor, 0, 2 * heads_)) {
            require_extent(tensor, 0, heads_);
        }
    }

private:
    [[nodiscard]] bool has_extent(const Tensor& tensor, std::size_t axis, std::int64_t heads) const {
        return heads == 0 || head_size_ == 0 ||
               (axis < tensor.shape.size() && tensor.shape[axis] % heads == 0 &&
                tensor.shape[axis] / heads == head_size_);
    }

    void require_extent(const Tensor& tensor, std::size_t axis, std::int64_t heads) const {
        if (has_extent(tensor, axis, heads)) return;
        throw Error(ErrorKind::usage, "'{}' has the shape {}, which is not {} heads of size {} as in {}", tensor.name,
                    format_shape(tensor.shape), heads, head_size_, label_);
    }

    std::int64_t heads_;
    std::int64_t kv_heads_;
    std::int64_t head_size_;
    const std::string& label_;
};

}  // namespace

void require_fitting_shapes(const Checkpoint& hf, const Mapping& mapping, const std::string& label) {
    WeightsByName weights;
    for (const Tensor& tensor : hf.tensors) {
        if (role_of(tensor) == Role::model) weights[tensor.name] = &tensor;
    }
    const AttentionSizes attention(mapping, label);
    const Indices counts{{"layer", mapping.count_of("layer")}, {"expert", mapping.count_of("expert")}};
    for (const Tensor& tensor : hf.tensors) {
        const auto found = weights.contains(tensor.name) ? mapping.match_any_form(tensor.name) : std::nullopt;
        if (!found || found->rule->is_open_ended) continue;
        for (const auto& [index, number] : found->indices) {
            // A group with a condition says itself which layers it has.
            if (!counts.contains(index) || (index == "layer" && !found->rule->group->conditions.empty())) continue;
            if (counts.at(index) == 0 || number < counts.at(index)) continue;
            throw Error(ErrorKind::usage, "there is '{}', but the number of {}s is {} in {}", tensor.name, index,
                        counts.at(index), label);
        }
        // A tower numbers its layers by an index of its own, and has other heads.
        if (found->indices.contains("layer")) attention.check(tensor);
        require_gated(tensor, weights, ".gate_proj.weight", ".down_proj.weight");
        require_gated(tensor, weights, ".w1.weight", ".w2.weight");
    }
}

}  // namespace shardwright::recipes
