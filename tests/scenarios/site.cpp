#include "tests/scenarios/site.h"

#include <fmt/core.h>

#include <QFile>

#include "app/launch/mpi_launcher.h"
#include "core/base/text.h"
#include "tests/support/places.h"

namespace shardwright::test {

std::vector<pid_t> processes_naming(const fs::path& path, std::string_view word) {
    std::vector<pid_t> found;
    for (const std::string& name : names_in("/proc")) {
        QFile file(QString::fromStdString("/proc/" + name + "/cmdline"));
        const auto number = parse_integer(name);
        if (!number || !file.open(QIODevice::ReadOnly)) continue;
        const std::string line = file.readAll().toStdString();
        if (line.find(path.string()) == std::string::npos || line.find(word) == std::string::npos) continue;
        found.push_back(static_cast<pid_t>(*number));
    }
    return found;
}

std::string text_of(const QJsonValue& value) {
    return value.toString().toStdString();
}

QJsonObject last_check(const Outcome& outcome) {
    return outcome.json()["checks"].toArray().last().toObject();
}

bool Site::is_clean() const {
    return names_in(scratch()).empty() && processes_naming(scratch()).empty();
}

Names Site::arguments(Names words, const Names& more) const {
    words.insert(words.begin(), {"validate", "--json", "--scratch", scratch().string()});
    words.insert(words.end(), more.begin(), more.end());
    return words;
}

Outcome Site::validate(const Names& words, const Names& more) const {
    return run_cli(arguments(words, more));
}

Outcome Site::validate_with(Names variables, const Names& words, const Names& more) const {
    variables.push_back(built_program("shardwright").string());
    std::ranges::copy(arguments(words, more), std::back_inserter(variables));
    return run_program("env", variables);
}

std::string Site::script(const std::string& body) const {
    write_file(folder_ / "launcher.sh", fmt::format("on_ranks={}\ncd {}\n{}\n", shell_quote(ON_RANKS),
                                                    shell_quote(folder_.path().string()), body));
    return "sh " + shell_quote((folder_ / "launcher.sh").string());
}

api::RoundTripRequest Site::request(const std::string& size) const {
    return {.trip = {"tp=2,pp=4", "tp=4,pp=2"}, .synthetic = size, .scratch = scratch(), .device = "cpu"};
}

api::RoundTripReport Site::run(const api::RoundTripRequest& request, const api::RankListener& on_event) {
    Progress progress;
    return launch::run_round_trips({}, request, {}, progress, {}, on_event);
}

}  // namespace shardwright::test
