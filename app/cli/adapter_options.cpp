#include "app/cli/adapter_options.h"

#include "core/base/error.h"

namespace shardwright::cli {

using api::AdapterRequest;

void add_adapter(std::vector<AdapterRequest>& adapters, const std::string& path) {
    if (path.empty()) throw Error(ErrorKind::usage, "the path of an adapter is empty");
    const bool is_begun = !adapters.empty() && adapters.back().path.empty();
    (is_begun ? adapters.back() : adapters.emplace_back()).path = path;
}

void declare_adapter_options(const Options& options, std::vector<AdapterRequest>& adapters, const std::string& dashes) {
    const auto latest = [&adapters]() -> AdapterRequest& {
        return adapters.empty() ? adapters.emplace_back() : adapters.back();
    };
    const auto number = [&](const char* word, std::optional<double> AdapterRequest::* field, const char* help) {
        const auto set = [latest, field, name = dashes + word](const std::string& text) {
            if (latest().*field) {
                throw Error(ErrorKind::usage, "{} is given twice for one adapter. Put each right after its adapter.",
                            name);
            }
            latest().*field = number_from(name, text);
        };
        options.repeated(dashes + word, "X", set, help);
    };
    const auto add = [&adapters](const std::string& path) { add_adapter(adapters, path); };
    options.repeated(dashes + "adapter", "PATH", add, "Merge this LoRA adapter into it");
    number("scale", &AdapterRequest::scale, "Multiply the update of the adapter before it; -1 takes it out");
    number("alpha", &AdapterRequest::alpha, "That adapter's alpha, where it records none, as with Tunix");
    const auto set_base = [latest, name = dashes + "adapter-base"](const std::string& word) {
        latest().is_base_rewritten = choice_from(name, word, {"original", "rewritten"}) == "rewritten";
    };
    options.repeated(dashes + "adapter-base", "WHICH", set_base,
                     "'rewritten' if it is the base that PiSSA or the like left");
}

}  // namespace shardwright::cli
