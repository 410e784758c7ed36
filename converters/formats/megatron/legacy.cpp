#include <re2/re2.h>

#include <algorithm>
#include <set>

#include "converters/formats/megatron/common_state.h"
#include "converters/formats/megatron/flat_buffers.h"
#include "converters/formats/megatron/local_names.h"
#include "converters/formats/megatron/megatron.h"
#include "converters/formats/megatron/rank_folders.h"
#include "converters/formats/megatron/rank_merge.h"
#include "converters/formats/megatron/rank_optimizer.h"
#include "converters/formats/model_folder.h"
#include "converters/formats/torch/archive.h"
#include "converters/formats/torch/torch.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/soundness.h"
#include "core/checkpoint/value_builder.h"

namespace shardwright::megatron {
namespace {

/// The iteration's folder, if `location` is that or one of its rank folders. A file in one opens on its own.
std::shared_ptr<const Store> iteration_at(const Location& location) {
    if (!location.file.empty()) return nullptr;
    if (location.folder->has_file(rank_state_name)) {
        auto [above, name] = location.folder->parent();
        return numbers_in(name).empty() ? nullptr : above;
    }
    const auto has_state = [&](const std::string& name) {
        return location.folder->find(name + "/" + rank_state_name) != nullptr;
    };
    return std::ranges::any_of(rank_folders_in(*location.folder), has_state) ? location.folder : nullptr;
}

/// The saved dict of the first rank whose file can be read.
Value first_state_in(const Store& folder) {
    const std::vector<std::string> names = rank_folders_in(folder);
    for (std::size_t i = 0;; ++i) {
        try {
            const SharedSource file = folder.open(names.at(i) + "/" + rank_state_name);
            reject_empty_or_lfs_pointer(*file);
            return torch::read_archive(ByteRange::all_of(file)).root;
        } catch (const Error& error) {
            if (i + 1 == names.size() || error.kind() == ErrorKind::io) throw;
        }
    }
}

/// 0 for "model", N for "modelN", and nothing for any other key.
std::optional<std::size_t> chunk_of(const std::string& key) {
    static const RE2 numbered(R"(model(\d{1,3}))");
    std::size_t chunk = 0;
    return key == "model" || RE2::FullMatch(key, numbered, &chunk) ? std::optional(chunk) : std::nullopt;
}

/// These are small, and stay whole values although they hold tensors.
constexpr std::array rank_objects{"rng_state", "rerun_state_machine"};

bool is_rank_object(const std::string& key) {
    return std::ranges::find(rank_objects, key) != rank_objects.end();
}

constexpr const char* final_norm_state = "decoder.final_layernorm._extra_state";

class LegacyReader {
public:
    explicit LegacyReader(const Store& folder)
        : folder_(folder),
          first_(first_state_in(folder)),
          facts_(in_context(folder.label(""), [&] { return facts_from(first_, folder); })) {
        checkpoint_.label = folder.label("");
        checkpoint_.settings = Value(first_.plain().find("args"));
        checkpoint_.mesh = mesh_of(checkpoint_.settings);
        if (checkpoint_.mesh.empty() || checkpoint_.mesh.front().stride == 0) {
            checkpoint_.mesh = {
                {"tp", facts_.tp, 1}, {"ep", facts_.ep, facts_.tp}, {"pp", facts_.pp, facts_.tp * facts_.ep}};
            const auto chunks = size_in(checkpoint_.settings, "virtual_pipeline_model_parallel_size");
            if (chunks) checkpoint_.mesh.push_back({"vpp", *chunks});
        }
    }

    Checkpoint read() && {
        std::vector<std::string> unexpected = rank_folders_in(folder_);
        const std::vector<RankState> writers = writing_ranks(facts_);
        require_few_missing(folder_, std::ssize(writers));
        for (RankState rank : writers) {
            rank.rank += rank.pp * std::ranges::find(checkpoint_.mesh, "pp", &SavedAxis::name)->stride;
            std::erase(unexpected, folder_of(rank, facts_));
            read_rank(std::move(rank));
        }
        if (!unexpected.empty()) {
            checkpoint_.damage.push_back(
                {fmt::format("{} has {}, which a save at {} does not make. Are two saves mixed?", checkpoint_.label,
                             quote_some(unexpected), layout_text(checkpoint_.mesh)),
                 {},
                 DamageKind::file});
        }
        join_ranks();
        add_other_state();
        check_index(checkpoint_);
        adopt_iteration(checkpoint_, folder_);
        return std::move(checkpoint_);
    }

private:
    /// The optimizer is listed by parameter if that can be proven, and otherwise rank by rank.
    void join_ranks() {
        OptimizerJoiner joiner(checkpoint_.settings);
        const auto has_optimizer = [](const RankOptimizer& rank) {
            return !rank.tensors.empty() || !rank.flat.empty();
        };
        const auto join_all = [&] {
            require_provable(checkpoint_.settings);
            for (std::size_t i = 0; i < ranks_.size(); ++i) joiner.add(optimizers_[i], ranks_[i]);
        };
        const bool is_tied =
            checkpoint_.damage.empty() && std::ranges::any_of(optimizers_, has_optimizer) && proves(join_all);
        if (!is_tied) {
            for (RankState& rank : ranks_) rank.optimizer.clear();
        }
        JoinedState state = merge_ranks(ranks_, facts_, checkpoint_);
        if (!is_tied || !checkpoint_.damage.empty() || !proves([&] { joiner.finish(std::move(state), checkpoint_); })) {
            return;
        }
        const auto is_replaced = [](const Entry& entry) { return entry.path.front().text == "optimizer"; };
        std::erase_if(own_tensors_, is_replaced);
        std::erase_if(own_items_, is_replaced);
    }

    /// Whether `work` succeeds. If not, the checkpoint records why.
    bool proves(const std::function<void()>& work) {
        try {
            work();
            return true;
        } catch (const Error& error) {
            if (error.kind() == ErrorKind::io || error.ends_the_run()) throw;
            std::vector<std::string> names;
            for (const Tensor& tensor : own_tensors_) {
                if (tensor.path.front().text == "optimizer") names.push_back(tensor.name);
            }
            // The precision-aware optimizer may keep only the bits that a weight lacks.
            if (error.has("masters-differ") && flag_in(checkpoint_.settings, "use_precision_aware_optimizer") != true) {
                checkpoint_.damage.push_back(Damage::of(error.within(checkpoint_.label), std::move(names)));
                return false;
            }
            checkpoint_.notices.push_back(
                note("unproven-state", "The optimizer cannot be tied to parameters: {}", error.what()).about(names));
            return false;
        }
    }

    void read_rank(RankState rank) {
        const std::string name = folder_of(rank, facts_);
        optimizers_.push_back({name, {}});
        open_part(checkpoint_, folder_, name + "/" + rank_state_name, {}, [&](const SharedSource& file) {
            take_state(torch::open_one_file(file), name, rank);
            ranks_.push_back(std::move(rank));
        });
        const bool is_promised = flag_in(first_.plain().find("args"), "use_distributed_optimizer").value_or(false) &&
                                 first_.plain().find("optimizer").has_members();
        if (!is_promised && !folder_.find(name + "/" + rank_optimizer_name)) return;
        open_part(checkpoint_, folder_, name + "/" + rank_optimizer_name, {"optimizer.*"},
                  [&](const SharedSource& file) {
                      Checkpoint part = torch::open_one_file(file);
                      optimizers_.back().flat = part.tensors;
                      const KeyPath above{{"optimizer"}, {name}, {"distrib_optim"}};
                      for (Tensor& tensor : part.tensors) {
                          own_tensors_.push_back(moved_below(above, std::move(tensor), 0));
                      }
                      for (Item& item : part.items) own_items_.push_back(moved_below(above, std::move(item), 0));
                      std::ranges::move(part.damage, std::back_inserter(checkpoint_.damage));
                  });
    }

    /// `entry` with its first `replaced` keys exchanged for `above`.
    template <typename AnEntry>
    static AnEntry moved_below(KeyPath above, AnEntry entry, std::ptrdiff_t replaced) {
        above.insert(above.end(), entry.path.begin() + replaced, entry.path.end());
        entry.name = name_of(above);
        entry.path = std::move(above);
        return entry;
    }

    void take_state(Checkpoint part, const std::string& folder, RankState& rank) {
        if (part.tensors.empty() || part.tensors.front().path.empty()) {
            throw Error(ErrorKind::damaged, "it holds no model");
        }
        const Value state = part.tensors.front().path.front().container;
        require_same_save(state, first_);
        for (std::size_t i = 0; i < state.plain().size(); ++i) {
            if (state.plain()[i].plain().find(final_norm_state)) has_final_norm_state_ = true;
        }
        optimizers_.back().saved = Value(state.plain().find("optimizer"));
        for (Damage& damage : part.damage) checkpoint_.damage.emplace_back(std::move(damage)).names.clear();
        for (Tensor& tensor : part.tensors) {
            const std::string key = tensor.path.front().text;
            if (key == "optimizer") optimizers_.back().tensors.push_back(moved_below({}, tensor, 1));
            if (!chunk_of(key) && !is_rank_object(key) && key != "args") own_keys_.insert(key);
            if (own_keys_.contains(key)) {
                own_tensors_.push_back(moved_below({{key}, {folder}}, std::move(tensor), 1));
            } else if (const auto chunk = chunk_of(key);
                       chunk && tensor.name.find("_extra_state") == std::string::npos) {
                rank.chunks.resize(std::max(rank.chunks.size(), *chunk + 1));
                rank.chunks[*chunk].push_back(moved_below({}, std::move(tensor), 1));
            } else if (chunk) {
                omit_from_model(folder, tensor);
            }
        }
        for (Item& item : part.items) {
            const std::string key = item.path.front().text;
            if (own_keys_.contains(key)) {
                own_items_.push_back(moved_below({{key}, {folder}}, std::move(item), 1));
            } else if (chunk_of(key) && !item.load().is(ValueKind::none)) {
                omit_from_model(folder, item);
            }
        }
        for (const char* key : rank_objects) {
            const ValueRef value = state.plain().find(key);
            if (value) own_items_.push_back(make_item({fmt::format("{}.{}", key, folder), {{key}, {folder}}}, value));
        }
    }

    void omit_from_model(const std::string& folder, const Entry& entry) {
        omit(checkpoint_.omissions, "a module's extra state on one rank, which cannot be joined",
             fmt::format("{} in {}", entry.name, folder));
    }

    void add_other_state() {
        for (std::size_t i = 0; i < first_.plain().size(); ++i) {
            const Key key = Key::of_member(first_, i);
            if (chunk_of(key.text) || is_rank_object(key.text) || own_keys_.contains(key.text)) continue;
            checkpoint_.items.push_back(make_item({key.text, {key}}, first_.plain()[i]));
        }
        // Even local layers end with Transformer Engine's norm if that is installed, and torch_dist must tell so.
        if (has_final_norm_state_ && !is_for_transformer_engine(checkpoint_)) {
            ValueBuilder builder;
            const ValueBuilder::Id empty = builder.list({ValueBuilder::none()});
            checkpoint_.items.push_back(
                make_item({fmt::format("{}/shard_0_1", final_norm_state), {}}, std::move(builder).finish(empty)));
        }
        std::ranges::move(own_tensors_, std::back_inserter(checkpoint_.tensors));
        std::ranges::move(own_items_, std::back_inserter(checkpoint_.items));
        std::size_t position = 0;
        for (Tensor& tensor : checkpoint_.tensors) tensor.position = position++;
        for (Item& item : checkpoint_.items) item.position = position++;
    }

    const Store& folder_;
    Value first_;
    ModelFacts facts_;
    Checkpoint checkpoint_;
    std::vector<RankState> ranks_;
    std::vector<RankOptimizer> optimizers_;  ///< One for each of `ranks_`, unless there is damage.
    /// State that is bound to one rank, and so is kept for each under the name of its folder.
    std::set<std::string> own_keys_{"optimizer"};
    bool has_final_norm_state_ = false;
    std::vector<Tensor> own_tensors_;
    std::vector<Item> own_items_;
};

}  // namespace

bool detect_legacy(const Location& location) {
    return iteration_at(location) != nullptr;
}

Checkpoint open_legacy(const Location& location) {
    const auto iteration = iteration_at({tracked_in(location.folder), location.file});
    if (!iteration) throw Error(ErrorKind::damaged, "{} has no mp_rank folders", location.label());
    return LegacyReader(*iteration).read();
}

}  // namespace shardwright::megatron
