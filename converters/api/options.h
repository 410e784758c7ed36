#pragma once

#include "converters/api/option.h"

namespace shardwright {
struct EngineOptions;
}

/// The option tables. Each is bound to its request, which must outlive it.
namespace shardwright::api {

struct AdapterRequest;
struct ConvertRequest;
struct DiffRequest;
struct InputRequest;
struct LaunchOptions;
struct ResumeRequest;
struct RoundTripRequest;
struct StatsRequest;
struct ValidateRequest;

/// What any input takes. With a `side` such as "left", they are called `left-include` and so on, and have no group.
[[nodiscard]] Options options_of(InputRequest& input, const std::string& side = "");
[[nodiscard]] Options options_of(ConvertRequest& request);
[[nodiscard]] Options options_of(DiffRequest& request);
[[nodiscard]] Options options_of(StatsRequest& request);
[[nodiscard]] Options options_of(ValidateRequest& request);
[[nodiscard]] Options options_of(RoundTripRequest& request);
[[nodiscard]] Options options_of(ResumeRequest& request);
[[nodiscard]] Options options_of(LaunchOptions& launch);
[[nodiscard]] Options options_of(EngineOptions& engine);

/// Each use adds the file of a family.
[[nodiscard]] Option family_option(const std::string& name, std::vector<std::filesystem::path>& files);

/// Names the next adapter. What was said before the first belongs to that.
void add_adapter(std::vector<AdapterRequest>& adapters, const std::string& path);

/// The options that `request` has set, as a shell reads them, each after a space.
template <typename Request>
[[nodiscard]] std::string shell_words_of(Request request) {
    return shell_words(arguments_of(options_of(request)));
}

}  // namespace shardwright::api
