#include "app/gui/common/report_lines.h"

#include "views/text.h"

namespace shardwright::gui {
namespace {

using api::ConvertReport;
using views::shown;

Lines with_caveats(Lines lines, const ConvertReport& report) {
    for (const Omission& omission : report.omissions) {
        lines.push_back({QObject::tr("Not in the target: %1").arg(shown(api::describe(omission))), Tone::warning});
    }
    add_notices(lines, report.notices, Tone::warning);
    return lines;
}

}  // namespace

void add_lines(Lines& lines, std::span<const std::string> texts, Tone tone) {
    for (const std::string& text : texts) lines.push_back({shown(text), tone});
}

void add_notices(Lines& lines, std::span<const Diagnostic> notices, Tone tone) {
    for (const std::string& notice : notices) {
        const bool names_the_step = notice.find("Using /") != std::string::npos &&
                                    (notice.ends_with(" of the run.") || notice.ends_with(" latest finished step."));
        if (!names_the_step) lines.push_back({shown(notice), tone});
    }
}

Lines abridged(Lines lines, std::size_t most) {
    if (lines.size() <= most) return lines;
    lines[most - 1].text = QObject::tr("And %1 more, which the command line tells.").arg(lines.size() - most + 1);
    lines.resize(most);
    return lines;
}

MessageCard::Line stale_results_line(const std::string& command) {
    return {QObject::tr("The form has changed. The results below are those of: %1").arg(shown(command)), Tone::warning};
}

Lines plan_lines(const ConvertReport& report) {
    const QString writes = QObject::tr("Writes %1: %2 in %3")
                               .arg(shown(counted(report.tensors, "tensor")), shown(format_bytes(report.file_bytes)),
                                    shown(counted(report.files.size(), "file")));
    const QString memory =
        QObject::tr("Uses at most %1 of memory for buffers").arg(shown(format_bytes(report.memory_bytes)));
    const QString free = QObject::tr("%1 free at the destination").arg(shown(format_bytes(report.free_bytes)));
    return with_caveats({{writes}, {memory}, {free, Tone::good}}, report);
}

Outcome outcome_lines(const ConvertReport& report) {
    Outcome outcome{{{shown(api::outcome_of(report)), Tone::good}}, with_caveats({}, report)};
    return outcome;
}

}  // namespace shardwright::gui
