#include "app/launch/journal_files.h"

#include <fcntl.h>
#include <nlohmann/json.hpp>
#include <unistd.h>

#include <cerrno>
#include <cmath>

#include "app/launch/process.h"
#include "app/launch/request_json.h"
#include "core/storage/local/posix_file.h"

namespace shardwright::launch::journal_files {
namespace {

// Each `members` names those that are kept, once for both directions.

void members(auto& io, Remedy& it) {
    io("option", it.option)("value", it.value)("effect", it.effect);
}

void members(auto& io, Diagnostic& it) {
    std::string code(it.code.name());
    io("code", code)("severity", it.severity)("text", it.text)("file", it.file)("remedies", it.remedies);
    io("entries", it.entries);
    it.code = Code::received(code);
}

void members(auto& io, JobCommand& it) {
    io("line", it.line)("script", it.script);
}

void members(auto& io, JobRecord& it) {
    io("title", it.order.title)("working_folder", it.order.working_folder)("target", it.order.target);
    io("command", it.order.command)("repetition", it.order.repetition);
    io("host", it.host)("boot", it.boot)("began", it.began);
}

void members(auto& io, JobStatus& it) {
    io("state", it.state)("time", it.time)("process", it.process)("error", it.error)("causes", it.causes);
    io("stage", it.progress.stage)("done", it.progress.done)("total", it.progress.total);
    io("seconds", it.progress.seconds);
}

void members(auto& io, Finding& it) {
    io("message", it.message)("tensor", it.tensor)("file", it.file)("rank", it.rank)("index", it.index);
    io("tensors", it.tensors);
}

void members(auto& io, Check& it) {
    io("name", it.name)("status", it.status)("message", it.message)("findings", it.findings)("seconds", it.seconds);
    io("quotes_its_finding", it.quotes_its_finding);
}

void members(auto& io, api::RankEvent& it) {
    io("kind", it.kind)("rank", it.rank)("text", it.text)("seconds", it.seconds);
}

void members(auto& io, api::RankPhase& it) {
    io("rank", it.rank)("name", it.name)("began", it.began)("ended", it.ended);
}

void members(auto& io, api::ValidateReport& it) {
    io("subject", it.subject)("summary", it.summary)("ok", it.is_ok)("index_alone", it.is_of_index_alone);
    io("ranks", it.ranks)("device", it.device)("transport", it.transport)("checks", it.checks)("phases", it.phases);
    io("seconds", it.seconds)("notices", it.notices)("harms", it.harms);
}

void members(auto& io, lora::Figures& it) {
    io("update", it.update)("lost", it.lost)("changed", it.changed);
}

void members(auto& io, lora::Contribution& it) {
    io("adapter", it.adapter)("kind", it.kind)("rank", it.rank)("scale", it.scale);
}

void members(auto& io, lora::WeightReport& it) {
    io("name", it.name)("dtype", it.dtype)("shape", it.shape)("parts", it.contributions)("figures", it.figures);
}

void members(auto& io, lora::Report& it) {
    io("weights", it.weights)("untouched", it.untouched)("overall", it.overall)("notices", it.notices);
}

void members(auto& io, PlannedFile& it) {
    io("name", it.name)("bytes", it.size);
}

void members(auto& io, TreeSize& it) {
    io("files", it.files)("bytes", it.bytes);
}

void members(auto& io, Omission& it) {
    io("reason", it.reason)("names", it.names)("kind", it.kind);
}

void members(auto& io, api::ConvertReport& it) {
    io("target", it.target)("bytes", it.file_bytes)("files", it.files)("replaced", it.replaced);
    io("left_out", it.omissions)("notices", it.notices)("merge", it.merge);
    io("written", it.is_written)("verified", it.is_verified)("seconds", it.seconds);
}

void members(auto& io, JobReport& it) {
    io("written", it.written)("validated", it.validated);
}

void members(auto& io, Event& it) {
    bool is_check = std::holds_alternative<Check>(it);
    io("is_check", is_check);
    if (!is_check && !std::holds_alternative<api::RankEvent>(it)) it = api::RankEvent{};
    std::visit([&](auto& content) { members(io, content); }, it);
}

template <typename T>
constexpr bool is_scalar = std::is_arithmetic_v<T> || std::is_enum_v<T> || std::is_same_v<T, std::string>;

struct Packer {
    Json object = Json::object();

    Packer& operator()(const char* key, auto& value) {
        object[key] = pack(value);
        return *this;
    }

    template <typename T>
    static Json pack(T& value) {
        if constexpr (is_scalar<T>) {
            return value;
        } else if constexpr (requires { value.has_value(); }) {
            return value ? pack(*value) : Json();
        } else if constexpr (std::ranges::range<T>) {
            Json list = Json::array();
            for (auto& element : value) list.push_back(pack(element));
            return list;
        } else {
            Packer packer;
            members(packer, value);
            return std::move(packer.object);
        }
    }
};

struct Unpacker {
    const Json* object;

    Unpacker& operator()(const char* key, auto& value) {
        if (const auto found = object->find(key); found != object->end()) unpack(*found, value);
        return *this;
    }

    template <typename T>
    static void unpack(const Json& json, T& value) {
        if constexpr (std::is_floating_point_v<T>) {
            value = json.is_null() ? std::nan("") : json.get<double>();
        } else if constexpr (is_scalar<T>) {
            json.get_to(value);
        } else if constexpr (requires { value.has_value(); }) {
            if (!json.is_null()) unpack(json, value.emplace());
        } else if constexpr (std::ranges::range<T>) {
            for (const Json& element : json) unpack(element, value.emplace_back());
        } else {
            Unpacker unpacker{&json};
            members(unpacker, value);
        }
    }
};

}  // namespace

template <typename Content>
std::string encode(Content content) {
    return encode_message(Packer::pack(content)) + "\n";
}

template <typename Content>
std::optional<Content> decode(std::string_view text) {
    try {
        const Json json = decode_message(text);
        if (!json.is_object()) return std::nullopt;
        Content content;
        Unpacker::unpack(json, content);
        return content;
    } catch (const Error&) {
        return std::nullopt;
    } catch (const Json::exception&) {
        return std::nullopt;
    }
}

template std::string encode(JobRecord);
template std::string encode(JobStatus);
template std::string encode(JobReport);
template std::string encode(Event);
template std::optional<JobRecord> decode(std::string_view);
template std::optional<JobStatus> decode(std::string_view);
template std::optional<JobReport> decode(std::string_view);
template std::optional<Event> decode(std::string_view);

int create(const std::filesystem::path& path) {
    const int file = ::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (file < 0) throw system_error("create", path, errno);
    return file;
}

void put(const std::filesystem::path& path, std::string_view text) {
    const std::string draft = path.string() + ".new";
    const int file = create(draft);
    const bool is_written = write_all(file, text);
    if (::close(file) != 0 || !is_written || ::rename(draft.c_str(), path.c_str()) != 0) {
        throw system_error("write", path, errno);
    }
}

double now() {
    return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace shardwright::launch::journal_files
