#include "converters/trainers/trainers.h"

#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include "converters/trainers/naming.h"
#include "core/checkpoint/role.h"

namespace shardwright::runs {
namespace {

bool is_verl_step(const Step& /*step*/, const Folder& folder) {
    static const RE2 rank_file(R"((model|optim|extra_state)_world_size_\d+_rank_\d+\.pt)");
    const auto is_role = [](const Folder& role) {
        return role.has_like(rank_file) || role.has_folder("dist_ckpt") || role.has_file("ckpt_contents.json");
    };
    return is_role(folder) || (folder.has_folder("actor") && is_role(folder / "actor"));
}

bool is_bridge_step(const Step& step, const Folder& folder) {
    return (folder.has_file("run_config.yaml") || folder.has_file("train_state.pt")) &&
           step.around.has_file("latest_train_state.pt") && step.name.starts_with("iter_");
}

/// A model that was saved at the end has training_args.bin too, and a training loop of one's own an optimizer.pt.
bool is_transformers_step(const Step& step, const Folder& folder) {
    static const RE2 own_name(R"(checkpoint-\d+)");
    static const RE2 telling(R"(training_args\.bin|rng_state(_\d+)?\.pth)");
    if (folder.has_file("trainer_state.json")) return true;
    if (!folder.file_like("random_states_*.pkl").empty()) return false;
    if (RE2::FullMatch(step.name, own_name)) return folder.has_like(telling);
    return folder.has_file("training_args.bin") && !folder.file_like("rng_state*.pth").empty();
}

bool is_accelerate_step(const Step& step, const Folder& folder) {
    static const RE2 optimizer(R"(optimizer\.bin|optimizer_0/)");
    if (!folder.file_like("random_states_*.pkl").empty()) return true;
    return folder.has_like(optimizer) && (folder.has_file("scheduler.bin") || step.name.starts_with("checkpoint_"));
}

bool is_torchtitan_step(const Step& /*step*/, const Folder& folder) {
    return folder.has_file("train_state_0.pt") && (folder.has_file("model_0.pt") || folder.has_file("metadata.pkl"));
}

bool is_olmo_step(const Step& /*step*/, const Folder& folder) {
    return folder.has_file(".metadata.json") || (folder.has_folder("model_and_optim") && folder.has_folder("train"));
}

bool is_tunix_step(const Step& /*step*/, const Folder& folder) {
    return folder.has_file("_CHECKPOINT_METADATA") && folder.has_folder("model_params");
}

bool is_maxtext_step(const Step& /*step*/, const Folder& folder) {
    return folder.has_file("_CHECKPOINT_METADATA") && folder.has_folder("items");
}

/// Only the sharded strategies save a folder.
bool is_lightning_step(const Step& step, const Folder& folder) {
    if (folder.file_like("*.distcp").empty() || folder.has_file("common.pt") || folder.has_file("metadata.json")) {
        return false;
    }
    return folder.has_file("meta.pt") || (step.name.ends_with(".ckpt") && is_templated(step.name));
}

/// Not just any folder, since people put exports and results into their older steps.
constexpr const char* other_models =
    R"((pytorch_)?model_\d+\.(safetensors|bin)|(model|ema|unet|vae|transformer|text_encoder|controlnet|actor|critic|)"
    R"(policy|value|generator|discriminator|student|teacher)(_ema|_model|_\d+)?/)";
constexpr const char* any_optimizer = R"(.*optimizer.*|latest|global_step\d+/|pytorch_model/)";
constexpr const char* model_file = "safetensors|torch|deepspeed";
constexpr const char* fsdp_model = R"(pytorch_model_fsdp.*)";

constexpr std::array transformers_needs{
    Need{R"(scheduler\.pt)", any_optimizer, "optimizer.pt"},
    Need{R"(rng_state(_\d+)?\.pth)", any_optimizer, "optimizer.pt"},
    // It loads neither of the two without the other. Under DeepSpeed, the scheduler may be in ZeRO's files.
    Need{R"(rng_state(_\d+)?\.pth)", R"(scheduler\.pt|latest|global_step\d+/)", "scheduler.pt"},
    Need{R"(optimizer\.bin|optimizer_0/)", fsdp_model, "pytorch_model_fsdp.bin"},
    Need{R"(global_step\d+/)", "latest", "latest"},
    Need{R"(adapter_model\..*)", R"(adapter_config\.json)", "adapter_config.json"},
};
constexpr std::array accelerate_needs{
    Need{R"(scheduler\.bin)", any_optimizer, "optimizer.bin"},
    Need{"pytorch_model/", "latest", "latest"},
};
constexpr std::array lightning_needs{Need{R"(.*\.distcp)", R"(meta\.pt)", "meta.pt"}};
constexpr std::array bridge_needs{Need{R"(run_config\.yaml)", R"(train_state\.pt)", "train_state.pt"}};

}  // namespace

std::span<const Trainer> trainers() {
    // clang-format off
    static constexpr auto table = std::to_array<Trainer>({
        {"verl", find_verl_steps, is_verl_step, plain_sign,
         R"(data(_\d+)?\.pt|extra/)", R"(critic/|dist_ckpt/|\w+_world_size_\d+_rank_\d+\.pt)"},
        {"megatron", find_megatron_steps, nullptr, megatron_sign, "", R"(run_config\.yaml)"},
        {"megatron-bridge", nullptr, is_bridge_step, megatron_sign, "", R"(run_config\.yaml)", bridge_needs},
        {"transformers", find_transformers_steps, is_transformers_step, transformers_sign,
         "", "", transformers_needs, model_file},
        {"accelerate", nullptr, is_accelerate_step, accelerate_sign,
         "", other_models, accelerate_needs, model_file},
        {"torchtitan", find_torchtitan_steps, is_torchtitan_step, torchtitan_sign, "", R"(\w+_\d+\.pt)"},
        {"composer", find_composer_steps, nullptr, plain_sign},
        {"olmo-core", nullptr, is_olmo_step, olmo_sign, R"(train/|\.metadata\.json|data_paths\.txt)", R"(rank\d+\.pt)"},
        {"orbax", find_orbax_steps, nullptr, orbax_sign},
        {"tunix", nullptr, is_tunix_step, orbax_sign},
        {"maxtext", nullptr, is_maxtext_step, orbax_sign},
        {"flax", find_flax_steps, nullptr, plain_sign},
        {"nemo", find_nemo_steps, nullptr, templated_sign},
        {"lightning", find_lightning_steps, is_lightning_step, templated_sign, R"(meta\.pt)", "", lightning_needs},
        {"deepspeed", find_deepspeed_steps, nullptr, plain_sign},
        {"numbered", find_numbered_steps, nullptr, numbered_sign, R"((rng|extra)(_states?)?(/|[_\d]*\.pth?))", other_models},
    });
    // clang-format on
    return table;
}

const Trainer& trainer_named(std::string_view name) {
    return *std::ranges::find(trainers(), name, &Trainer::name);
}

const Trainer* evident_trainer(const Step& step, const Folder& folder) {
    for (const Trainer& trainer : trainers()) {
        if (folder && trainer.is_own_step != nullptr && trainer.is_own_step(step, folder)) return &trainer;
    }
    return nullptr;
}

const Trainer& trainer_of(const Step& step, const Folder& folder) {
    if (const Trainer* evident = evident_trainer(step, folder)) return *evident;
    return step.trainer != nullptr ? *step.trainer : trainers().back();
}

std::string unfinished_sign(const Step& step, const Folder& folder) {
    const std::string sign = marker_sign(step);
    return sign.empty() ? trainer_of(step, folder).unfinished_sign(step, folder) : sign;
}

bool is_state_name(const std::string& entry, const Trainer& trainer) {
    return is_training_file(entry) || RE2::FullMatch(entry, compiled(trainer.state));
}

const RE2& compiled(const char* pattern) {
    static std::mutex mutex;
    static std::map<const char*, const RE2> patterns;
    const std::scoped_lock lock(mutex);
    return patterns.try_emplace(pattern, pattern).first->second;
}

std::string missing_index(const Folder& folder) {
    if (folder.is_empty()) return "it holds no weights";
    if (!folder.file_like("*.distcp").empty() && folder.file_like("*.metadata").empty()) {
        return "its .distcp files have no .metadata";
    }
    if (folder.has_file("common.pt") && !folder.has_file("metadata.json")) {
        return "it has no metadata.json, which Megatron writes last";
    }
    return "";
}

std::string plain_sign(const Step& step, const Folder& folder) {
    if (folder) return missing_index(folder);
    const std::optional<Store::Stat> file = step.around.store()->stat(step.name);
    if (!file) return "it is missing";
    if (file->leads_nowhere) return "it is a link that leads nowhere";
    return file->size == 0 ? "it is empty" : "";
}

}  // namespace shardwright::runs
