#pragma once

#include <span>

#include "app/gui/common/message_card.h"
#include "converters/api/convert.h"
#include "core/base/error.h"

namespace shardwright::gui {

/// What a page says of a plan or a job.
struct Statement {
    Lines summary;
    Lines refusal = {};  ///< Why nothing can be, or was, written.
};

/// What a job that wrote a target has to say.
struct Outcome {
    Lines news;   ///< How it went, with all that was lost or needs attention.
    Lines notes;  ///< What is routine.
};

void add_lines(Lines& lines, std::span<const std::string> texts, Tone tone);

/// Harms in red, warnings in amber, and then notes in grey. It leaves out which step stands for a run, and which
/// snapshot for a hub's model, since the window names both wherever they are chosen.
void add_notices(Lines& lines, std::span<const Diagnostic> notices);

/// A line for each cause, with its remedies.
[[nodiscard]] Lines refusal_lines(const Error& error);

/// No more than `most` lines, of which the last may count the rest.
[[nodiscard]] Lines abridged(Lines lines, std::size_t most);

/// Says that the results on show are those of `command`, not of the form as it is now.
[[nodiscard]] MessageCard::Line stale_results_line(const std::string& command);

/// Says that the results on show were got before `opened` was read again.
[[nodiscard]] MessageCard::Line outdated_results_line(const std::filesystem::path& opened);

/// What will be written, replaced and needed, and what will be lost. A page that lists every name elsewhere does
/// without `names_redundant`, the entries that the target has no need of.
[[nodiscard]] Statement plan_statement(const api::ConvertReport& report, bool names_redundant);

/// Its first line is green only if nothing was lost and nothing needs attention.
[[nodiscard]] Outcome outcome_lines(const api::ConvertReport& report);

}  // namespace shardwright::gui
