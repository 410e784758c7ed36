#include "core/base/diagnostic.h"

#include <algorithm>
#include <mutex>
#include <set>

#include "core/base/error.h"
#include "core/base/text.h"

namespace shardwright {
namespace {

std::string message_of(std::span<const Diagnostic> causes) {
    std::vector<std::string> messages;
    for (const Diagnostic& cause : causes) messages.push_back(with_flags(cause));
    return join(messages, "\n");
}

std::vector<std::string> files_in(FileLabels arguments) {
    std::vector<std::string> files;
    for (const FileLabel* file : arguments) {
        if (file != nullptr) files.push_back(*file);
    }
    return files;
}

std::vector<std::string> subjects_of(const Wording& wording) {
    std::vector<std::string> subjects = files_in(wording.files);
    const auto take = [&]<typename Argument>(Argument argument) {
        if constexpr (std::is_same_v<Argument, fmt::string_view>) {
            subjects.emplace_back(argument.begin(), argument.end());
        }
    };
    for (int i = 0; const auto argument = wording.arguments.get(i); ++i) fmt::visit_format_arg(take, argument);
    return subjects;
}

}  // namespace

std::string_view name_of(Severity severity) {
    return severity == Severity::note ? "note" : severity == Severity::warning ? "warning" : "harm";
}

bool Remedy::needs_choice() const {
    return !value.empty() && std::ranges::all_of(value, [](char letter) { return letter >= 'A' && letter <= 'Z'; });
}

std::string Remedy::as_flag() const {
    return fmt::format("--{}{}", option, value.empty() ? "" : " " + shell_quote(value));
}

Diagnostic Diagnostic::in_file(std::string label) && {
    file = std::move(label);
    return std::move(*this);
}

Diagnostic Diagnostic::about(std::vector<std::string> names) && {
    entries = std::move(names);
    return std::move(*this);
}

Diagnostic Diagnostic::with(Remedy remedy) && {
    remedies.push_back(std::move(remedy));
    return std::move(*this);
}

Diagnostic worded(Code code, Severity severity, const Wording& wording) {
    const std::vector<std::string> files = files_in(wording.files);
    return {code, severity, fmt::vformat(wording.format, wording.arguments), files.empty() ? "" : files.front()};
}

void append(Diagnostics& to, std::span<const Diagnostic> more) {
    to.insert(to.end(), more.begin(), more.end());
}

const Diagnostic* find_code(std::span<const Diagnostic> diagnostics, Code code) {
    const auto found = std::ranges::find(diagnostics, code, &Diagnostic::code);
    return found == diagnostics.end() ? nullptr : &*found;
}

std::vector<std::string> texts_of(std::span<const Diagnostic> diagnostics) {
    return {diagnostics.begin(), diagnostics.end()};
}

std::string with_flags(const Diagnostic& diagnostic) {
    std::size_t width = 0;
    for (const Remedy& remedy : diagnostic.remedies) width = std::max(width, remedy.as_flag().size());
    std::string text = diagnostic.text;
    for (const Remedy& remedy : diagnostic.remedies) {
        text += fmt::format("\n  {:{}}  {}", remedy.as_flag(), width, remedy.effect);
    }
    return text;
}

void refuse_harms(std::span<const Diagnostic> diagnostics, std::span<const std::string> allowed) {
    Diagnostics refused;
    for (const Diagnostic& diagnostic : diagnostics) {
        const std::string code(diagnostic.code.name());
        if (diagnostic.severity != Severity::harm || std::ranges::count(allowed, code) > 0) continue;
        refused.push_back(Diagnostic(diagnostic).with({"allow", code, "Accept this harm"}));
    }
    if (!refused.empty()) throw Error(ErrorKind::usage, std::move(refused));
}

Code Code::received(std::string_view name) {
    static std::mutex mutex;
    static std::set<std::string, std::less<>> names;
    const std::scoped_lock lock(mutex);
    Code code;
    code.name_ = *names.emplace(name).first;
    return code;
}

Error::Error(const Wording& wording, ErrorKind kind)
    : std::runtime_error(fmt::vformat(wording.format, wording.arguments)),
      kind_(kind),
      place_(std::make_shared<const Place>(Place{files_in(wording.files)})),
      subjects_(std::make_shared<const std::vector<std::string>>(subjects_of(wording))) {}

Error::Error(ErrorKind kind, Diagnostics causes)
    : std::runtime_error(message_of(causes)),
      kind_(kind),
      causes_(std::make_shared<const Diagnostics>(std::move(causes))) {
    Place place;
    std::vector<std::string> subjects;
    for (const Diagnostic& cause : *causes_) {
        subjects.push_back(cause.file);
        subjects.insert(subjects.end(), cause.entries.begin(), cause.entries.end());
        if (!cause.file.empty()) place.files.push_back(cause.file);
        if (place.entry.empty() && !cause.entries.empty()) place.entry = cause.entries.front();
    }
    place_ = std::make_shared<const Place>(std::move(place));
    subjects_ = std::make_shared<const std::vector<std::string>>(std::move(subjects));
}

Error::Error(ErrorKind kind, Diagnostic cause) : Error(kind, Diagnostics{std::move(cause)}) {}

const Error::Place& Error::place() const {
    return *place_;
}

Error Error::within(std::string_view context) const {
    const auto tells_it = [&](const std::string& subject) {
        return subject == context || subject.starts_with(fmt::format("{}/", context)) ||
               context == fmt::format("'{}'", subject);
    };
    if (kind_ == ErrorKind::cancelled || context.empty() || std::ranges::any_of(*subjects_, tells_it)) return *this;
    Diagnostics causes(this->causes().begin(), this->causes().end());
    if (causes_) causes.front().text.insert(0, fmt::format("{}: ", context));
    Error wider = causes_ ? Error(kind_, std::move(causes)) : Error(kind_, "{}: {}", context, what());
    std::vector<std::string> subjects = *subjects_;
    subjects.emplace_back(context);
    wider.subjects_ = std::make_shared<const std::vector<std::string>>(std::move(subjects));
    return wider.at(place());
}

Error Error::within_entry(const std::string& name) const {
    return within(fmt::format("'{}'", name)).at({.entry = name});
}

Error Error::at(const Place& more) const {
    Place both = place();
    for (const std::string& file : more.files) {
        if (std::ranges::count(both.files, file) == 0) both.files.push_back(file);
    }
    if (both.entry.empty()) both.entry = more.entry;
    if (both.rank < 0) both.rank = more.rank;
    Error placed = *this;
    placed.place_ = std::make_shared<const Place>(std::move(both));
    return placed;
}

}  // namespace shardwright
