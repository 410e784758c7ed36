#pragma once

#include "app/gui/common/widgets.h"
#include "converters/api/convert.h"
#include "core/base/diagnostic.h"

namespace shardwright::gui {

using Lines = std::vector<MessageCard::Line>;

/// What a job that wrote a target has to say.
struct Outcome {
    Lines news;     ///< How it went, and what only the data could show.
    Lines caveats;  ///< What the plan had said already.
};

void add_lines(Lines& lines, std::span<const std::string> texts, Tone tone);

/// Leaves out the notice of which step stands for a run, since the window names the step wherever it is chosen.
void add_notices(Lines& lines, std::span<const Diagnostic> notices, Tone tone);

/// No more than `most` lines, of which the last may count the rest.
[[nodiscard]] Lines abridged(Lines lines, std::size_t most);

/// Says that the results on show are those of `command`, not of the form as it is now.
[[nodiscard]] MessageCard::Line stale_results_line(const std::string& command);

/// What will be written and needed, and what will be lost.
[[nodiscard]] Lines plan_lines(const api::ConvertReport& report);

[[nodiscard]] Outcome outcome_lines(const api::ConvertReport& report);

}  // namespace shardwright::gui
