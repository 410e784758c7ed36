#include <re2/re2.h>

#include <algorithm>

#include "converters/formats/megatron/common_state.h"
#include "converters/formats/megatron/kept_state.h"
#include "converters/formats/megatron/local_names.h"
#include "converters/formats/megatron/megatron.h"
#include "converters/formats/megatron/parameter_names.h"
#include "converters/formats/megatron/rank_folders.h"
#include "converters/formats/megatron/rank_optimizer_writer.h"
#include "converters/formats/megatron/state_file.h"
#include "converters/formats/megatron/target_step.h"
#include "converters/formats/model_parts.h"
#include "converters/model/layout/model_rules.h"
#include "converters/model/layout/saved_layout.h"
#include "core/base/text.h"
#include "core/checkpoint/value_builder.h"
#include "core/layout/model_outline.h"

namespace shardwright::megatron {
namespace {

constexpr const char* embedding_name = "embedding.word_embeddings.weight";
constexpr const char* output_name = "output_layer.weight";

/// Whether the reader found `entry` in one rank's folder, and named it after that.
bool is_one_ranks(const Entry& entry) {
    return entry.path.size() > 1 && !numbers_in(entry.path[1].text).empty();
}

/// The same model-parallel ranks in Megatron's usual order, with no more replicas than the experts need.
Mesh without_replicas(const Mesh& mesh) {
    std::vector<std::string> terms;
    for (const char* axis : {"tp", "pp", "ep", "etp", "vpp"}) {
        terms.push_back(fmt::format("{}={}", axis, mesh.size_of(axis)));
    }
    std::vector<std::string> counts;
    for (const int layers : mesh.uneven_layers()) counts.push_back(std::to_string(layers));
    if (!counts.empty()) terms.push_back("layers=" + join(counts, "+"));
    return Mesh::parse(join(terms, ","));
}

/// What follows the layer in a tensor's name, or nothing for a tensor outside the decoder's layers.
std::optional<std::string> key_in_layer(const std::string& name) {
    static const RE2 in_layer(R"(decoder\.layers\.(?:\d+\.)?(.*))");
    std::string key;
    return RE2::FullMatch(name, in_layer, &key) ? std::optional(key) : std::nullopt;
}

/// A file for each model-parallel rank, with that rank's state dict. Replicated tensors are in every file.
class LegacyWriter final : public Writer {
public:
    LegacyWriter(const Checkpoint& checkpoint, const Mesh& mesh, ModelRules model)
        : checkpoint_(checkpoint),
          layout_{.mesh = without_replicas(mesh), .model = std::move(model)},
          outline_(outline_of(checkpoint, usual_rules())),
          spec_(LayerSpec::of(checkpoint.settings)),
          folder_(step_folder_of(checkpoint)),
          optimizer_(checkpoint) {
        require_known_tensors();
        const std::vector<int> parts = layout_.mesh.layers_per_part(outline_.layer_count);
        for (std::size_t part = 0; part < parts.size(); ++part) {
            for (int layer = 0; layer < parts[part]; ++layer) {
                layers_.push_back({part / size("pp"), layer});
            }
        }
        for (const Item& item : checkpoint.items) values_.push_back(item.load());
        plan_.needs_checksums = true;
        plan_.tensors.resize(checkpoint.tensors.size());
        const ModelFacts facts{.tp = size("tp"), .pp = size("pp"), .ep = size("ep"), .expert_tp = size("etp")};
        for (const RankState& rank : writing_ranks(facts)) {
            plan_rank(rank, folder_of(rank, facts));
        }
        step_ = std::make_unique<StepFiles>(folder_, true, checkpoint, plan_);
        omit_metadata(checkpoint, plan_.omissions);
    }

    [[nodiscard]] const Plan& plan() const override { return plan_; }

    void finish(const OutputFiles& files, const Receipts& receipts, Progress& progress) const override {
        for (const auto& file : files_) file->write(files, receipts, progress);
        step_->write(files, receipts, progress);
    }

private:
    struct LocalLayer {
        std::size_t chunk;
        int number;  ///< From 0 in its chunk.
    };

    [[nodiscard]] int size(std::string_view axis) const { return layout_.mesh.size_of(axis); }

    static bool is_of_the_model(const Tensor& tensor) {
        return !is_one_ranks(tensor) && !is_train_state(tensor) && !StateName::of(tensor.name);
    }

    /// The files record no offsets, so a tensor that was cut on a guess would load, and be wrong.
    void require_known_tensors() const {
        static const RE2 outside_layers(R"((embedding\.\w+|output_layer|decoder\.final_layernorm)\.(weight|bias))");
        std::vector<std::string> unknown;
        for (std::size_t i = 0; i < checkpoint_.tensors.size(); ++i) {
            const Tensor& tensor = checkpoint_.tensors[i];
            if (!is_of_the_model(tensor)) continue;
            const auto key = key_in_layer(tensor.name);
            const bool has_a_place = key ? outline_.layers[i].count > 0 : RE2::FullMatch(tensor.name, outside_layers);
            const bool has_a_cut = split_of(tensor.name) != Split::unknown && usual_rules().find(tensor.name);
            const bool has_odd_experts =
                tensor.name.find(".experts.") != std::string::npos && !outline_.experts[i].axis;
            const bool has_rows = !key && split_of(tensor.name) == Split::rows;
            if (!has_a_place || (has_rows && tensor.shape.empty()) || (!has_a_cut && size("tp") > 1) ||
                has_odd_experts || tensor.name.ends_with("_w")) {
                unknown.push_back(tensor.name);
            } else if (has_rows && tensor.shape[0] % size("tp") != 0) {
                throw Error(ErrorKind::usage,
                            "tp={} does not divide the {} rows of '{}'. Give --vocab-size, so that it can be padded.",
                            size("tp"), tensor.shape[0], tensor.name);
            }
        }
        if (unknown.empty()) return;
        throw Error(
            ErrorKind::unsupported,
            "it is not known where the state dicts of Megatron's ranks have {}. Use --to megatron-dist, or --exclude.",
            quote_some(unknown));
    }

    void add_file(std::unique_ptr<StateFile> file) {
        file->plan(checkpoint_, plan_);
        files_.push_back(std::move(file));
    }

    void plan_rank(const RankState& place, const std::string& folder) {
        const int rank = place.rank + place.pp * (layout_.mesh.ranks() / size("pp"));
        auto state = std::make_unique<StateFile>(fmt::format("{}/{}/{}", folder_, folder, rank_state_name), rank);
        std::unique_ptr<StateFile> flat;
        const auto flat_file = [&]() -> StateFile& {
            if (!flat) {
                flat = std::make_unique<StateFile>(fmt::format("{}/{}/{}", folder_, folder, rank_optimizer_name), rank);
            }
            return *flat;
        };
        // Where a rank's own entry goes, and under which keys.
        const auto home_of = [&](const Entry& entry) -> std::pair<StateFile*, KeyPath> {
            KeyPath keys = entry.path;
            keys.erase(keys.begin() + 1);
            if (keys.size() < 3 || keys[1].text != "distrib_optim") return {state.get(), keys};
            return {&flat_file(), {keys.begin() + 2, keys.end()}};
        };
        for (std::size_t i = 0; i < checkpoint_.items.size(); ++i) {
            const Item& item = checkpoint_.items[i];
            if (is_common(item)) state->add_value(item.keys(), values_[i]);
            if (!is_one_ranks(item) || item.path[1].text != folder) continue;
            auto [file, keys] = home_of(item);
            file->add_value(std::move(keys), values_[i]);
        }
        const RankOptimizerWriter::Rank held{.parameters = parameters_of(rank, place.pp),
                                             .stage = place.pp,
                                             .is_first_of_dense = !place.is_dense_replica,
                                             .is_first_of_experts = place.rank < size("etp") * size("ep")};
        add_model(*state, held.parameters);
        for (std::size_t i = 0; i < checkpoint_.tensors.size(); ++i) {
            const Tensor& tensor = checkpoint_.tensors[i];
            if (!is_one_ranks(tensor) || tensor.path[1].text != folder) continue;
            auto [file, keys] = home_of(tensor);
            file->add_tensor(std::move(keys), i, tensor.shape, {Box::whole(tensor.shape)});
        }
        if (place.pp == size("pp") - 1) state->add_value(keys_in(last_chunk(), "output_layer._extra_state"), none_);
        optimizer_.add_state_dict(held, *state);
        if (optimizer_.is_distributed()) optimizer_.add_buffers(held, flat_file());
        add_file(std::move(state));
        if (flat) add_file(std::move(flat));
    }

    /// Whether every rank's file has `item` as it is.
    [[nodiscard]] bool is_common(const Item& item) const {
        return !is_one_ranks(item) && !is_train_state(item) && !(optimizer_.has_state() && is_optimizers(item.name));
    }

    [[nodiscard]] std::size_t last_chunk() const { return size("vpp") - 1; }

    [[nodiscard]] KeyPath keys_in(std::size_t chunk, std::string name) const {
        return {{size("vpp") > 1 ? fmt::format("model{}", chunk) : "model"}, {std::move(name)}};
    }

    void add_model(StateFile& file, const std::vector<LocalParameter>& parameters) const {
        for (const LocalParameter& parameter : parameters) {
            file.add_tensor(keys_in(parameter.chunk, parameter.name), parameter.tensor, parameter.shape,
                            parameter.boxes);
            if (std::string extra = extra_state_of(parameter.name); !extra.empty()) {
                file.add_value(keys_in(parameter.chunk, std::move(extra)), none_);
            }
        }
    }

    [[nodiscard]] std::vector<LocalParameter> parameters_of(int rank, int stage) const {
        std::vector<LocalParameter> parameters;
        const auto held = boxes_held(checkpoint_, layout_, rank);
        for (std::size_t i = 0; i < checkpoint_.tensors.size(); ++i) {
            if (is_of_the_model(checkpoint_.tensors[i])) add_parameters(parameters, i, held[i], stage);
        }
        if (optimizer_.has_state()) sort_as_registered(parameters);
        return parameters;
    }

    /// `boxes` are what the rank holds of a tensor. Those of one layer and expert, its gated halves, make a parameter.
    void add_parameters(std::vector<LocalParameter>& parameters, std::size_t index, const std::vector<Box>& boxes,
                        int stage) const {
        const Tensor& tensor = checkpoint_.tensors[index];
        const Membership& layers = outline_.layers[index];
        const Membership& experts = outline_.experts[index];
        const std::ptrdiff_t stacked_axes = (layers.axis ? 1 : 0) + (experts.axis ? 1 : 0);
        const std::optional<std::string> key = key_in_layer(tensor.name);
        for (auto first = boxes.begin(); first != boxes.end();) {
            const auto end = std::find_if(first, boxes.end(), [&](const Box& box) {
                return !std::equal(box.origin.begin(), box.origin.begin() + stacked_axes, first->origin.begin());
            });
            Dims shape(first->shape.begin() + stacked_axes, first->shape.end());
            if (end - first > 1) shape.front() *= end - first;
            if (key) {
                const LocalLayer& layer =
                    layers_[layers.axis ? first->origin[*layers.axis] : layers.number.value_or(0)];
                std::optional<std::int64_t> expert;
                if (experts.axis) expert = first->origin[*experts.axis] % (experts.count / size("ep"));
                std::string name = fmt::format("decoder.layers.{}.{}", layer.number, local_key(*key, expert, spec_));
                parameters.push_back({layer.chunk, std::move(name), index, std::move(shape), {first, end}});
            } else if (const auto name = name_outside_layers(tensor.name, stage)) {
                parameters.push_back(
                    {name->starts_with("embedding.") ? 0 : last_chunk(), *name, index, std::move(shape), {first, end}});
            }
            first = end;
        }
    }

    [[nodiscard]] std::optional<std::string> name_outside_layers(const std::string& name, int stage) const {
        if (name != embedding_name || stage == 0) return name;
        // The last stage holds the embedding if there is no output layer, which a selection may have caused too.
        if (flag_in(checkpoint_.settings, "untie_embeddings_and_output_weights").value_or(false)) return std::nullopt;
        return output_name;
    }

    const Checkpoint& checkpoint_;
    Layout layout_;
    ModelOutline outline_;
    LayerSpec spec_;
    std::string folder_;
    RankOptimizerWriter optimizer_;
    Value none_ = ValueBuilder().finish(ValueBuilder::none());
    std::vector<LocalLayer> layers_;
    std::vector<Value> values_;  ///< Of the checkpoint's items.
    std::vector<std::unique_ptr<StateFile>> files_;
    std::unique_ptr<StepFiles> step_;
    Plan plan_;
};

}  // namespace

std::unique_ptr<Writer> make_legacy_writer(const Checkpoint& checkpoint, const WriteOptions& options) {
    const std::optional<Mesh> mesh = options.placement ? options.placement->mesh : std::nullopt;
    return std::make_unique<LegacyWriter>(checkpoint, mesh ? *mesh : saved_mesh(checkpoint).value_or(Mesh()),
                                          options.model);
}

}  // namespace shardwright::megatron
