#include "app/gui/common/report_lines.h"

#include <algorithm>

#include "app/gui/common/document.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

using api::ConvertReport;
using views::shown;

void add_notices_of(Severity severity, Lines& lines, std::span<const Diagnostic> notices) {
    for (const Diagnostic& notice : notices) {
        if (notice.severity != severity || notice.code == "step-chosen" || notice.code == "snapshot-chosen") continue;
        if (severity == Severity::note) {
            lines.push_back({shown(notice.text), Tone::muted});
        } else {
            lines.push_back(
                {shown(notice.text), severity == Severity::harm ? Tone::bad : Tone::warning, notice.remedies});
        }
    }
}

void add_omissions(Omission::Kind kind, Tone tone, Lines& lines, const ConvertReport& report) {
    for (const Omission& omission : report.omissions) {
        if (omission.kind != kind) continue;
        lines.push_back({QObject::tr("Not in the target: %1").arg(shown(api::describe(omission))), tone});
    }
}

QString replaced_text(const ConvertReport& report) {
    const TreeSize size = report.replaced.value_or(TreeSize());
    return shown(fmt::format("{} ({} in {})", report.target, format_bytes(size.bytes), counted(size.files, "file")));
}

Outcome caveats_of(const ConvertReport& report, bool names_redundant = true) {
    Outcome caveats;
    add_notices_of(Severity::harm, caveats.news, report.notices);
    for (MessageCard::Line& line : caveats.news) line.text.prepend(QObject::tr("Allowed: "));
    add_omissions(Omission::Kind::lost, Tone::warning, caveats.news, report);
    add_notices_of(Severity::warning, caveats.news, report.notices);
    Diagnostics routine = report.notices;
    std::erase_if(routine, [&](const Diagnostic& notice) {
        // The job that takes up the target goes wrong without these flags.
        const bool is_needed = notice.code == "job-flags" && notice.severity == Severity::note;
        if (is_needed) caveats.news.push_back({shown(notice.text)});
        return is_needed;
    });
    add_omissions(Omission::Kind::asked, Tone::plain, caveats.news, report);
    if (names_redundant) add_omissions(Omission::Kind::redundant, Tone::muted, caveats.notes, report);
    add_notices_of(Severity::note, caveats.notes, routine);
    return caveats;
}

}  // namespace

void add_lines(Lines& lines, std::span<const std::string> texts, Tone tone) {
    for (const std::string& text : texts) lines.push_back({shown(text), tone});
}

void add_notices(Lines& lines, std::span<const Diagnostic> notices) {
    for (const Severity severity : {Severity::harm, Severity::warning, Severity::note}) {
        add_notices_of(severity, lines, notices);
    }
}

Lines refusal_lines(const Error& error) {
    if (error.causes().empty()) return {{shown(error.what()), Tone::bad}};
    Lines lines;
    for (const Diagnostic& cause : error.causes()) lines.push_back({shown(cause.text), Tone::bad, cause.remedies});
    return lines;
}

Lines abridged(Lines lines, std::size_t most) {
    if (lines.size() <= most) return lines;
    lines[most - 1] = {QObject::tr("And %1 more, which the command line tells.").arg(lines.size() - most + 1),
                       lines[most - 1].tone};
    lines.resize(most);
    return lines;
}

MessageCard::Line stale_results_line(const std::string& command) {
    return {QObject::tr("The form has changed. The results below are those of: %1").arg(shown(command)), Tone::warning};
}

MessageCard::Line outdated_results_line(const std::filesystem::path& opened) {
    return {QObject::tr("The results below are from before %1 was reloaded.").arg(short_name_of(opened)),
            Tone::warning};
}

Statement plan_statement(const ConvertReport& report, bool names_redundant) {
    Lines lines{{QObject::tr("Writes %1: %2 in %3")
                     .arg(shown(counted(report.tensors, "tensor")), shown(format_bytes(report.file_bytes)),
                          shown(counted(report.files.size(), "file")))}};
    if (report.replaced) lines.push_back({QObject::tr("Replaces %1").arg(replaced_text(report)), Tone::bad});
    const Outcome caveats = caveats_of(report, names_redundant);
    lines.insert(lines.end(), caveats.news.begin(), caveats.news.end());
    const QString free = shown(format_bytes(report.free_bytes));
    lines.push_back({QObject::tr("%1 free at the destination · at most %2 of memory for buffers")
                         .arg(free, shown(format_bytes(report.memory_bytes))),
                     Tone::muted});
    lines.insert(lines.end(), caveats.notes.begin(), caveats.notes.end());
    if (report.file_bytes <= report.free_bytes) return {std::move(lines)};
    return {std::move(lines),
            {{QObject::tr("There is too little room: it needs %1, and %2 is free. Save it elsewhere.")
                  .arg(shown(format_bytes(report.file_bytes)), free),
              Tone::bad}}};
}

Outcome outcome_lines(const ConvertReport& report) {
    Outcome outcome = caveats_of(report);
    const bool is_clean = std::ranges::all_of(outcome.news, [](const auto& line) { return line.tone == Tone::plain; });
    if (report.replaced) {
        outcome.news.insert(outcome.news.begin(), {QObject::tr("Replaced %1").arg(replaced_text(report))});
    }
    outcome.news.insert(outcome.news.begin(), {shown(api::outcome_of(report)), is_clean ? Tone::good : Tone::plain});
    return outcome;
}

}  // namespace shardwright::gui
