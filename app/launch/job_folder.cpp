#include "app/launch/job_folder.h"

#include "core/base/text.h"
#include "core/base/units.h"
#include "core/storage/local/output_file.h"
#include "core/storage/store.h"

namespace shardwright::launch {
namespace {

void write_new(const std::filesystem::path& path, std::string_view content) {
    const OutputFile file(path, path.string(), std::ssize(content));
    file.write(0, content);
    file.sync();  // Another machine reads it next.
}

}  // namespace

void JobFolder::post(const PostedJob& job) const {
    write_new(path / "job", fmt::format("{} {} {}\n{}", job.task, job.ranks, job.timeout.count(), job.request));
}

PostedJob JobFolder::job() const {
    const std::string content = open_file(path / "job")->read_all(gibibyte);
    const std::size_t end = content.find('\n');
    const auto words = split(std::string_view(content).substr(0, end), ' ');
    if (end == std::string::npos || words.size() != 3) {
        throw Error(ErrorKind::damaged, "{} holds no job for this version of the worker", path.string());
    }
    return {std::string(words[0]), content.substr(end + 1), static_cast<int>(parse_integer(words[1]).value_or(1)),
            std::chrono::milliseconds(parse_integer(words[2]).value_or(1000))};
}

void JobFolder::put_result(int rank, std::string_view result) const {
    write_new(path / fmt::format("result-{}", rank), result);
}

std::string JobFolder::result_of(int rank) const {
    return open_file(path / fmt::format("result-{}", rank))->read_all(gibibyte);
}

std::filesystem::path JobFolder::messages_of(int rank) const {
    return path / fmt::format("messages-{}", rank);
}

}  // namespace shardwright::launch
