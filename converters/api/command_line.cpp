/// The shell commands that do what requests say, which the window shows.

#include "converters/api/diff.h"
#include "converters/api/merge.h"
#include "converters/api/options.h"
#include "converters/api/stats.h"
#include "converters/api/validate.h"
#include "core/base/text.h"

namespace shardwright::api {
namespace {

Arguments output_arguments(ConvertRequest request) {
    if (request.ranks == 0) request.launch = {};
    request.measure = request.measure && request.dry_run;
    return arguments_of(options_of(request));
}

}  // namespace

std::string command_line(const ConvertRequest& request) {
    return fmt::format("shardwright convert {} {}{}", path_argument(request.source.path), path_argument(request.target),
                       shell_words(output_arguments(request)));
}

std::string command_line(const MergeRequest& request) {
    InputRequest adapters{.path = {}, .adapters = request.adapters};
    if (adapters.adapters.empty()) adapters.adapters.emplace_back();
    const Arguments arguments = arguments_of(options_of(adapters));
    ConvertRequest output = request.output;
    output.measure = request.measure;
    return fmt::format("shardwright merge {} {} {}{}{}", path_argument(output.source.path),
                       path_argument(arguments.front().value), path_argument(output.target),
                       shell_words(std::span(arguments).subspan(1)), shell_words(output_arguments(output)));
}

std::string command_line(const DiffRequest& request) {
    return fmt::format("shardwright diff {} {}{}", path_argument(request.left.path), path_argument(request.right.path),
                       shell_words_of(request));
}

std::string command_line(const StatsRequest& request) {
    return fmt::format("shardwright stats {}{}", path_argument(request.input.path), shell_words_of(request));
}

std::string command_line(const HistoryRequest& request) {
    return fmt::format("shardwright stats {} --over-steps{}{}", path_argument(request.input.path),
                       shell_words_of(request.input),
                       request.tensor.empty() ? "" : " --include " + shell_quote(request.tensor));
}

std::string command_line(const ValidateRequest& request) {
    ValidateRequest shown = request;
    if (!shown.round_trips.is_wanted()) shown.round_trips = {};
    const std::string& device = shown.round_trips.device;
    return fmt::format("shardwright validate{}{}{}",
                       shown.input.path.empty() ? "" : " " + path_argument(shown.input.path), shell_words_of(shown),
                       device == "auto" ? "" : " --device " + shell_quote(device));
}

}  // namespace shardwright::api
