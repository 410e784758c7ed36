#include <nlohmann/json.hpp>
#include <re2/re2.h>

#include <algorithm>
#include <map>
#include <set>

#include "converters/api/step_tree.h"
#include "converters/api/verl_roles.h"
#include "converters/containers/python_json.h"
#include "converters/formats/replicas.h"
#include "converters/formats/torch/archive.h"
#include "converters/formats/torch/rank_writer.h"
#include "converters/model/config_json.h"
#include "converters/model/optimizer_state.h"
#include "converters/trainers/joining.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/side_files.h"
#include "core/checkpoint/tensor_composer.h"
#include "core/checkpoint/value_builder.h"

namespace shardwright::api {
namespace {

torch::RankGrid grid_of(const Mesh& mesh) {
    torch::RankGrid grid{mesh.size_of("dp"), mesh.size_of("fsdp")};
    if (grid.ranks() != mesh.ranks() || mesh.size_of("ep") > 1) {
        throw Error(
            ErrorKind::usage,
            refusal("not-only-fsdp", "verl's FSDP divides a model by fsdp alone, so it has no layout {}.", mesh.text())
                .with({"layout", fmt::format("fsdp={}", mesh.ranks()), "Shard over all of those ranks"}));
    }
    // `dp` alone can only be meant as the number of ranks.
    if (!mesh.find("fsdp")) std::swap(grid.replicas, grid.shards);
    return grid;
}

/// A tensor that was joined from the ranks' shares is none that a file has.
bool was_divided(const Tensor& tensor) {
    return !tensor.origin && !tensor.shape.empty();
}

bool is_flat_moment(const Tensor& tensor) {
    return tensor.name.starts_with("optimizer.state.") && tensor.shape.size() == 1 && !was_divided(tensor);
}

bool is_of_fsdp1(const Checkpoint& role, const runs::Folder& folder) {
    if (!folder.has_file("fsdp_config.json")) return std::ranges::any_of(role.tensors, is_flat_moment);
    const Value config = read_python_json(*folder.store()->open("fsdp_config.json"));
    return config.find("FSDP_version").is(ValueKind::integer) && config.find("FSDP_version").as_integer() == 1;
}

[[noreturn]] void refuse_ranks(const Checkpoint& role, std::string_view cause) {
    throw Error(ErrorKind::unsupported,
                refusal("optimizer-bound", "{} cannot go to other ranks: {}.", role.label, cause)
                    .with({"weights-only", "", "Leave the training state out"}));
}

std::int64_t share_length(std::int64_t elements, int shards) {
    return (elements + shards - 1) / shards;
}

/// The first FSDP lays the parameters of each module that it wraps end to end, pads that to a multiple of the ranks,
/// and gives each rank's optimizer an equal piece. The order within does not matter here, but the length without the
/// padding does, and only the sizes of the model's modules tell it.
class FlatMoments {
public:
    FlatMoments(const Checkpoint& role, int saved_shards) : role_(role), saved_shards_(saved_shards) {
        for (const Tensor& tensor : role.tensors) {
            if (is_flat_moment(tensor)) add_piece(tensor);
            if (role_of(tensor) == Role::model && was_divided(tensor)) add_weight(tensor);
        }
        require_flat_parameters();
        // The root comes first, and has what no other module has. A tied output layer is not in it.
        std::int64_t rest = module_sizes_[""];
        for (const auto& [number, length] : lengths_) {
            const std::set<std::int64_t> sizes = sizes_for(length);
            if (number != "0" && !sizes.empty()) rest -= *sizes.rbegin();
        }
        module_sizes_["(root)"] = rest;
        module_sizes_["(tied root)"] = rest - module_sizes_["lm_head."];
    }

    [[nodiscard]] std::vector<Tensor> cut_for(int shards) const {
        std::vector<Tensor> cut;
        for (const auto& [name, moment] : moments_) {
            const std::int64_t length = new_length(name, moment.pieces.front()->shape[0], shards);
            for (int rank = 0; rank < shards; ++rank) {
                name_by_rank(cut.emplace_back(stretch_of(moment, rank * length, length)), rank);
            }
        }
        return cut;
    }

private:
    struct Moment {
        Entry entry;
        std::vector<const Tensor*> pieces;
    };

    /// Pieces that are the same on all ranks, as zeros are, opened as one.
    void add_piece(const Tensor& tensor) {
        const std::optional<int> rank = torch::rank_in_name(tensor);
        Entry entry = tensor;
        if (rank) entry.path.pop_back();
        entry.name = name_of(entry.path);
        Moment& moment = moments_[entry.name];
        moment.pieces.resize(static_cast<std::size_t>(saved_shards_));
        for (int i = 0; i < saved_shards_; ++i) {
            if (rank.value_or(i) == i) moment.pieces[i] = &tensor;
        }
        lengths_[std::string(split(entry.name, '.')[2])] = tensor.shape[0];
        moment.entry = std::move(entry);
    }

    void add_weight(const Tensor& tensor) {
        ++weights_;
        module_sizes_[""] += volume(tensor.shape);
        for (std::size_t dot = tensor.name.find('.'); dot != std::string::npos; dot = tensor.name.find('.', dot + 1)) {
            module_sizes_[tensor.name.substr(0, dot + 1)] += volume(tensor.shape);
        }
    }

    void require_flat_parameters() const {
        const Value groups = optimizer::value_at(role_, "optimizer.param_groups");
        std::size_t listed = 0;
        for (std::size_t i = 0; groups && i < groups.plain().size(); ++i) {
            listed += required_field(groups.plain()[i].plain(), "params").plain().size();
        }
        for (const auto& [name, moment] : moments_) {
            const bool is_even =
                std::ranges::all_of(moment.pieces, [&, &first = moment.pieces.front()](const Tensor* piece) {
                    return piece != nullptr && piece->shape == first->shape && piece->dtype == first->dtype;
                });
            if (is_even && listed + 1 < weights_) continue;
            refuse_ranks(role_, fmt::format("'{}' is no equal piece of a flat parameter on each rank, as happens with "
                                            "use_orig_params",
                                            name));
        }
    }

    /// Of the modules that give the saved ranks pieces of that length.
    [[nodiscard]] std::set<std::int64_t> sizes_for(std::int64_t length) const {
        std::set<std::int64_t> sizes;
        for (const auto& [module, size] : module_sizes_) {
            if (share_length(size, saved_shards_) == length) sizes.insert(size);
        }
        return sizes;
    }

    [[nodiscard]] std::int64_t new_length(const std::string& name, std::int64_t length, int shards) const {
        std::set<std::int64_t> sizes = sizes_for(length);
        if (sizes.empty()) sizes = {(length - 1) * saved_shards_ + 1, length * saved_shards_};
        if (share_length(*sizes.begin(), shards) != share_length(*sizes.rbegin(), shards)) {
            refuse_ranks(role_, fmt::format("no one module of the model tells how much of '{}' is padding", name));
        }
        return share_length(*sizes.begin(), shards);
    }

    /// The moments of padding are zero, since it gets no gradient.
    [[nodiscard]] Tensor stretch_of(const Moment& moment, std::int64_t start, std::int64_t length) const {
        const std::int64_t each = moment.pieces.front()->shape[0];
        const std::int64_t end = std::clamp(each * saved_shards_, start, start + length);
        TensorComposer composer(moment.pieces.front()->dtype, {length});
        for (std::int64_t at = start; at < end; at += each - at % each) {
            const Box part{{at % each}, {std::min(each - at % each, end - at)}};
            composer.place(*moment.pieces[at / each], part, {at - start});
        }
        if (end < start + length) composer.place_zeros({{end - start}, {start + length - end}});
        return std::move(composer).finish(moment.entry);
    }

    const Checkpoint& role_;
    int saved_shards_;
    std::map<std::string, Moment> moments_;
    std::map<std::string, std::int64_t> lengths_;  ///< Of the pieces, by the flat parameter's number.
    std::map<std::string, std::int64_t> module_sizes_;
    std::size_t weights_ = 0;
};

void require_fsdp1_can(const Checkpoint& role, bool has_example, torch::RankGrid grid) {
    if (!has_example && grid.ranks() > 1) {
        throw Error(
            ErrorKind::unsupported,
            refusal("not-only-fsdp",
                    "{} was saved by one rank, so it does not show how its release of torch saves a share.", role.label)
                .with({"to", "hf", "Write the model, for a new run to start from"}));
    }
    if (grid.replicas > 1) {
        throw Error(ErrorKind::unsupported,
                    refusal("not-only-fsdp",
                            "With replicas, the first FSDP gathers {} through process groups whose names only the job "
                            "knows.",
                            role.label)
                        .with({"layout", fmt::format("fsdp={}", grid.ranks()), "Shard over all of those ranks"}));
    }
}

/// Each rank keeps its own file. A new one gets the scheduler alone, and verl then leaves its generators as they are.
void make_extra_state_files(Checkpoint& role, const runs::Folder& folder, int saved_ranks, int ranks) {
    std::set<std::string> keys;
    const auto is_extra = [&](const Entry& entry) {
        if (!entry.name.starts_with("extra_state.")) return false;
        keys.emplace(split(entry.name, '.')[1]);
        omit(role.omissions, "in each rank's own extra_state file", entry.name, Omission::Kind::redundant);
        return true;
    };
    std::erase_if(role.tensors, is_extra);
    std::erase_if(role.items, is_extra);
    std::vector<std::string> without_generators;
    for (int rank = 0; rank < ranks && !keys.empty(); ++rank) {
        const std::string name = torch::rank_file_name("extra_state", ranks, rank);
        const SharedSource file =
            folder.store()->open(torch::rank_file_name("extra_state", saved_ranks, rank % saved_ranks));
        const Value state = torch::read_archive(ByteRange::all_of(file)).root;
        ValueBuilder builder;
        std::vector<ValueBuilder::Member> kept;
        for (std::size_t i = 0; i < state.size(); ++i) {
            const std::string key(state.key(i).as_string());
            if (key == "rng" && rank >= saved_ranks) {
                without_generators.push_back(name);
            } else if (keys.contains(key)) {
                kept.emplace_back(key, builder.copy(state[i]));
            }
        }
        const bool is_whole = kept.size() == state.size();
        const ValueBuilder::Id root = builder.dict(kept);
        set_side_file(
            role, is_whole ? runs::file_called(file, name)
                           : memory_source(torch::saved_bytes(std::move(builder).finish(root)), name, file->label()));
    }
    if (without_generators.empty()) return;
    role.notices.push_back(
        warning("fresh-generators",
                "The new ranks have no saved generators, and start from the job's seed: there are none in {}.",
                quote_some(without_generators)));
}

}  // namespace

int fsdp_ranks_in(const runs::Folder& folder) {
    static const RE2 pattern(R"(model_world_size_(\d{1,6})_rank_0\.pt)");
    int ranks = 0;
    return RE2::FullMatch(folder.file_like("model_world_size_*_rank_0.pt"), pattern, &ranks) ? ranks : 0;
}

void fit_fsdp_role(Checkpoint& role, const runs::Folder& folder, const std::optional<Mesh>& mesh) {
    const int saved_ranks = fsdp_ranks_in(folder);
    const Value example = torch::example_share_in(folder.store()->open(torch::rank_file_name("model", saved_ranks, 0)));
    const int saved_shards = std::clamp(torch::shards_of_example(example).value_or(saved_ranks), 1, saved_ranks);
    const torch::RankGrid grid = mesh ? grid_of(*mesh) : torch::RankGrid{saved_ranks / saved_shards, saved_shards};
    const bool is_fsdp1 = is_of_fsdp1(role, folder);
    if (is_fsdp1) require_fsdp1_can(role, static_cast<bool>(example), grid);
    make_extra_state_files(role, folder, saved_ranks, grid.ranks());

    std::vector<Tensor> pieces;
    if (grid.ranks() != saved_ranks || grid.shards != saved_shards) {
        if (is_fsdp1) pieces = FlatMoments(role, saved_shards).cut_for(grid.shards);
        if (is_fsdp1) std::erase_if(role.tensors, is_flat_moment);
        const auto require_shared = [&](const Entry& entry) {
            if (torch::rank_in_name(entry)) refuse_ranks(role, fmt::format("'{}' is one rank's own", entry.name));
        };
        std::ranges::for_each(role.tensors, require_shared);
        std::ranges::for_each(role.items, require_shared);
    }
    // On one rank the first FSDP does not shard, and saves plain tensors.
    for (Tensor& tensor : role.tensors) {
        if (was_divided(tensor) && (!is_fsdp1 || grid.ranks() > 1)) tensor.origin = example;
    }
    std::ranges::move(pieces, std::back_inserter(role.tensors));
    role.mesh = {{"dp", grid.replicas}, {"fsdp", grid.shards}};
    config_json::edit_file(role, "fsdp_config.json",
                           [&](nlohmann::ordered_json& config) { config["world_size"] = grid.ranks(); });
}

}  // namespace shardwright::api
