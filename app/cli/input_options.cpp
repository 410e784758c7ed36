#include "app/cli/input_options.h"

#include "app/cli/adapter_options.h"

namespace shardwright::cli {

void declare_input_options(const Options& options, api::InputRequest& input, const std::string& side) {
    const auto name = [&](const char* word) {
        return side.empty() ? std::string("--") + word : "--" + side + "-" + word;
    };
    // The options for one side repeat the others, so they have no heading, which keeps them out of the help.
    const Options group = options.group(side.empty() ? "Input, applied in this order" : "");
    group.option(name("step"), "N", input.step, step_help);
    declare_adapter_options(group, input.adapters, name(""));
    group.repeated(name("include"), "GLOB", input.selection.include, "Keep only these names");
    group.repeated(name("exclude"), "GLOB", input.selection.exclude, "Leave these names out");
    group.flag(name("weights-only"), input.selection.weights_only, "Leave out optimizer state and bookkeeping");
    group.repeated(name("strip-prefix"), "TEXT", input.renaming.strip_prefixes, "Remove this from the start of names");
    group.repeated(name("rename"), "REGEX=TEXT", input.renaming.rules, "Replace every match; \\1 is a group");
    group.option(name("names"), "NAMES", input.names, "Translate the model to hf, megatron or torchtitan");
    group.option(name("recipe"), "RECIPE", input.recipe, "By this file or built-in recipe (default: detected)");
    group.option(name("hf-assets"), "PATH", input.hf_assets,
                 "Use this config.json, or this folder's config and tokenizer");
    group.option(name("vocab-size"), "N", input.vocab_size, "The number of real tokens; further rows are padding");
}

}  // namespace shardwright::cli
