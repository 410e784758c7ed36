#include <re2/re2.h>

#include <algorithm>

#include "converters/formats/megatron/adapt.h"
#include "converters/formats/megatron/chained_optimizers.h"
#include "converters/formats/megatron/common_state.h"
#include "converters/formats/megatron/dist_names.h"
#include "converters/formats/megatron/dist_writer.h"
#include "converters/formats/nemo/context.h"
#include "converters/formats/nemo/nemo.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/side_files.h"

namespace shardwright::nemo {
namespace {

constexpr const char* weights_name = "weights";

/// NeMo's names are Megatron's, inside a wrapper.
void wrap_names(Checkpoint& checkpoint) {
    static const RE2 root(
        R"(^((?:optimizer\.state\.\w+\.)?)(embedding|decoder|output_layer|mtp|language_model|vision_model|vision_projection)\.)");
    const auto wrap = [](Entry& entry) {
        if (RE2::Replace(&entry.name, root, R"(\1module.\2.)")) entry.path.clear();
    };
    std::ranges::for_each(checkpoint.tensors, wrap);
    std::ranges::for_each(checkpoint.items, wrap);
}

/// Gives a model from elsewhere the context/ that NeMo builds it from, in place of what told Megatron how to.
void describe_to_nemo(Checkpoint& checkpoint, const ConversionOptions& options) {
    const auto is_context = [](const SharedSource& file) { return file->name().starts_with("context/"); };
    if (std::ranges::none_of(checkpoint.side_files, is_context) && !add_context(checkpoint, options)) {
        checkpoint.notices.push_back(
            harm("no-nemo-context",
                 "{} does not describe a language model that NeMo 2 has, so the target would lack the "
                 "context/ that NeMo builds its model from.",
                 checkpoint.label)
                .with({"hf-assets", "FOLDER", "Take a complete config.json"}));
    }
    std::erase_if(checkpoint.notices,
                  [](const Diagnostic& notice) { return notice.code == "job-flags" || notice.code == "job-settings"; });
    if (const SharedSource file = side_file(checkpoint, megatron::run_config_name)) {
        std::erase(checkpoint.side_files, file);
        omit(checkpoint.omissions, "superseded by context/", file->name(), Omission::Kind::redundant);
    }
}

void add_notices(Checkpoint& checkpoint) {
    const auto is_wrapped = [](const Tensor& tensor) { return tensor.name.starts_with("module."); };
    if (std::ranges::none_of(checkpoint.tensors, is_wrapped)) {
        checkpoint.notices.push_back(
            harm("not-nemo-names", "NeMo 2 looks for names that start with 'module.', and no tensor's does.")
                .with({"names", "megatron", "Give the target NeMo's names"}));
    }
    // Lightning restores an optimizer only together with its loops.
    const auto is_of_loops = [](const Item& item) { return item.name == "loops" || item.name.starts_with("loops."); };
    if (checkpoint.format == "nemo" || std::ranges::any_of(checkpoint.items, is_of_loops)) return;
    const std::vector<std::string> state = training_state_in(checkpoint);
    if (state.empty() || find_code(checkpoint.notices, "state-lost") != nullptr) return;
    checkpoint.notices.push_back(
        state_lost(fmt::format("NeMo would not load {}, which is another trainer's state.", quote_some(state))));
}

}  // namespace

Checkpoint adapt(Checkpoint checkpoint, ConversionOptions& options) {
    // A NeMo 1 archive has neither NeMo 2's wrapper nor its context.
    const bool is_own = checkpoint.format == "nemo" && !side_file(checkpoint, "model_config.yaml");
    const bool is_foreign = !is_own && megatron::has_megatrons_names(checkpoint);
    if (is_foreign) megatron::take_megatrons_names(checkpoint, "nemo");
    megatron::keep_to_torch_dist(checkpoint);
    if (is_foreign) {
        megatron::strip_model_prefix(checkpoint);
        megatron::add_extra_states(checkpoint);
    }
    wrap_names(checkpoint);
    if (is_foreign) describe_to_nemo(checkpoint, options);
    const Mesh* mesh = options.layout ? &options.layout->mesh : nullptr;
    update_context(checkpoint, mesh);
    if (mesh != nullptr) megatron::chain_optimizers_for(checkpoint, *mesh);
    if (mesh != nullptr && std::ranges::count(checkpoint.items, "args", &Item::name) > 0) {
        megatron::follow_layout(checkpoint, *mesh);
    }
    for (SharedSource& file : checkpoint.side_files) {
        const bool was_with_weights = std::filesystem::path(file->label()).parent_path().filename() == weights_name;
        if (was_with_weights && checkpoint.format == "nemo") file = megatron::moved_into(weights_name, file);
    }
    add_notices(checkpoint);
    return checkpoint;
}

std::unique_ptr<Writer> make_writer(const Checkpoint& checkpoint, const WriteOptions& options) {
    return megatron::make_dist_writer_in(weights_name, false, checkpoint, options);
}

}  // namespace shardwright::nemo
