#include "converters/api/further_configs.h"

#include <algorithm>
#include <set>

#include "converters/checks/config_check.h"
#include "converters/shardwright.h"
#include "converters/trainers/parts.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/side_files.h"

namespace shardwright::api {
namespace {

bool has_own_config(const runs::Folder& folder) {
    const auto holds_it = [&](const std::string& name) {
        return runs::is_assets_name(name) && (folder / name).has_file("config.json");
    };
    return folder.has_file("config.json") || std::ranges::any_of(folder.folders(), holds_it);
}

/// The folders of the step's further models that have a config.json of their own.
std::set<std::string> further_models_in(const runs::OpenedStep& step) {
    std::vector<std::string> paths = step.beside;
    for (const StepPart& part : step.checkpoint.parts) {
        const bool is_further = part.kind == StepPart::Kind::weights && !part.root.empty();
        if (is_further || part.kind == StepPart::Kind::other_model) paths.push_back(part.path);
    }
    std::set<std::string> folders;
    for (const std::string& path : paths) {
        for (std::size_t end = path.rfind('/'); end != std::string::npos && end > 0; end = path.rfind('/', end - 1)) {
            const std::string folder = path.substr(0, end + 1);
            if ((step.weights + "/").starts_with(step.folder.label(path.substr(0, end)) + "/")) break;
            if (!step.folder.holds(folder + ".") || !has_own_config(step.folder / folder)) continue;
            folders.insert(folder);
            break;
        }
    }
    return folders;
}

/// A critic has a value head in place of the output layer, and is saved with the language model's config all the same.
void excuse_value_head(Check& check, const Checkpoint& model) {
    const auto is_value_head = [](const std::string& name) {
        return name.starts_with("score.") || name.starts_with("v_head.") || name.starts_with("value_head.");
    };
    if (std::ranges::none_of(model.tensors, is_value_head, &Tensor::name)) return;
    const bool lacks_output = model.find_tensor("lm_head.weight") == nullptr;
    const auto excused = std::erase_if(check.findings, [&](const Finding& finding) {
        return is_value_head(finding.tensor) || (lacks_output && finding.tensor.starts_with("lm_head."));
    });
    if (excused == 0 || !check.findings.empty()) return;
    check.status = CheckStatus::pass;
    check.message =
        "It has the weights that its config.json calls for, with a critic's value head for the output layer";
}

}  // namespace

Check check_own_config(const Model& model) {
    Check check = checks::check_config(model, true);
    const bool is_verls =
        side_file(model.checkpoint, "fsdp_config.json") || side_file(model.checkpoint, "transformer_config.json");
    if (is_verls) excuse_value_head(check, model.checkpoint);
    return check;
}

std::optional<Check> check_further_configs(const runs::OpenedStep& step,
                                           const std::shared_ptr<const Families>& families) {
    std::vector<std::string> sound;
    std::vector<std::string> faulty;
    std::vector<Finding> findings;
    CheckStatus severity = CheckStatus::warn;
    for (const std::string& folder : further_models_in(step)) {
        std::optional<runs::OpenedStep> own;
        try {
            own = runs::open_step(runs::step_of(step.folder / folder), formats());
        } catch (const Error& error) {
            if (error.kind() == ErrorKind::io || error.ends_the_run()) throw;
            continue;  // The checks of the other parts report that.
        }
        if (!own) continue;
        Check check = checks::check_config(Model::of(own->checkpoint, families), true);
        excuse_value_head(check, own->checkpoint);
        if (check.status == CheckStatus::skip) continue;
        (check.status == CheckStatus::pass ? sound : faulty).push_back(folder);
        if (check.status == CheckStatus::fail) severity = CheckStatus::fail;
        for (Finding& finding : check.findings) {
            if (!finding.file.empty()) finding.file.insert(0, folder);
            findings.push_back(std::move(finding));
        }
    }
    if (sound.empty() && faulty.empty()) return std::nullopt;
    return verdict("other-configs", std::move(findings), severity,
                   fmt::format("The weights in {} agree with their own config.json", quote_some(sound)),
                   fmt::format("The weights in {} are not as in their own config.json", quote_some(faulty)));
}

}  // namespace shardwright::api
