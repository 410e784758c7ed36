#include "app/gui/run/run_sheet.h"

#include <QObject>
#include <algorithm>
#include <cmath>

#include "core/base/units.h"
#include "views/numbers.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

using views::Shade;
using views::shown;
using views::Tone;

QString on_rank(const StepFigures& step, std::size_t row) {
    const int rank = rank_to_blame(step, row);
    if (rank == unknown_rank) return {};
    return (step.flaw_of(row) != nullptr ? QObject::tr(", first on rank %1") : QObject::tr(" on rank %1")).arg(rank);
}

QString ranks_text(const StepFigures& step, std::size_t row) {
    const Holders holders = step.holders_of(row);
    const int rank = rank_to_blame(step, row);
    if (holders.last == unknown_rank) return {};
    if (holders.first == holders.last || (step.flaw_of(row) != nullptr && rank != unknown_rank)) {
        return QObject::tr(" · rank %1").arg(rank);
    }
    if (rank != unknown_rank) return QObject::tr(" · largest on rank %1").arg(rank);
    return QObject::tr(" · ranks %1–%2 alike").arg(holders.first).arg(holders.last);
}

/// Of several, a NaN, and that of the first row.
const std::pair<const std::size_t, Anomaly>& worst_flaw_in(const StepFigures& step) {
    return *std::ranges::min_element(step.flaws, {},
                                     [](const auto& flaw) { return std::pair(flaw.second.kind, flaw.first); });
}

RunSheet::Mark mark_of_step(const RunSheet& sheet, std::size_t step) {
    const StepFigures* figures = sheet.figures_at(step);
    const RunCourse& course = sheet.state->course;
    if (figures == nullptr) return {};
    if (!figures->flaws.empty()) {
        const auto& [row, flaw] = worst_flaw_in(*figures);
        return {flaw.kind == Anomaly::Kind::blank ? QObject::tr("blank") : QObject::tr("NaN"), Tone::bad,
                shown(flaw.title) + on_rank(*figures, row)};
    }
    if (!figures->damage.empty()) return {QObject::tr("damaged"), Tone::bad, shown(figures->damage)};
    if (course.first_departure && step >= *course.first_departure) {
        return {QObject::tr("departs"), Tone::warning, sheet.verdict};
    }
    const bool is_last = course.first_departure && course.last_sound == step;
    return {is_last ? QObject::tr("last sound") : QObject::tr("sound"), Tone::good,
            QObject::tr("Its weights are on the run's course")};
}

QString verdict_on_run(const RunSheet& sheet) {
    const api::RunState& state = *sheet.state;
    const RunCourse& course = state.course;
    const std::size_t read = sheet.steps() - state.unread_steps();
    if (sheet.steps() == 0) return QObject::tr("The run has no finished step yet.");
    if (read == 0) return QObject::tr("%1, none read yet.").arg(shown(counted(sheet.steps(), "step")));
    if (!course.first_departure) {
        if (!course.last_sound) return QObject::tr("No step that has been read is sound.");
        const QString steps = read == sheet.steps() ? shown(counted(read, "step"))
                                                    : QObject::tr("%1 of %2 steps").arg(read).arg(sheet.steps());
        return QObject::tr("No departure in %1. The last sound step is %2.")
            .arg(steps, sheet.name_of(*course.last_sound));
    }
    const std::size_t first = *course.first_departure;
    const bool is_exact = first == 0 || sheet.figures_at(first - 1) != nullptr;
    const QString when =
        (is_exact ? QObject::tr("The run departs at step %1. ") : QObject::tr("The run departs by step %1. "))
            .arg(sheet.name_of(first));
    if (!course.last_sound) return when + QObject::tr("No step before it is known to be sound.");
    return when + (is_exact ? QObject::tr("The last sound step is %1.") : QObject::tr("Step %1 is still sound."))
                      .arg(sheet.name_of(*course.last_sound));
}

QString reasons_for_verdict(const RunSheet& sheet) {
    const api::RunState& state = *sheet.state;
    QStringList parts;
    const auto& departures = state.course.departures;
    const auto first = std::ranges::find(departures, state.course.first_departure.value_or(0), &Departure::step);
    if (first != departures.end()) {
        const RunRow& row = sheet.row_at(first->row);
        QString text = shown(row.title + " " + describe(*first));
        if (row.layer || row.expert) text[0] = text[0].toUpper();
        if (first->furthest != first->step) text += QObject::tr(" by step %1").arg(sheet.name_of(first->furthest));
        parts << text + on_rank(*sheet.figures_at(first->step), first->row);
    }
    for (std::size_t step = 0; step < sheet.steps(); ++step) {
        const RunSheet::Mark& mark = sheet.marks[step];
        const bool is_told =
            first != departures.end() && first->step == step && first->kind >= Departure::Kind::non_finite;
        if (mark.tone != Tone::bad) continue;
        if (is_told) break;
        const bool is_damage = sheet.figures_at(step)->flaws.empty();
        parts << (is_damage ? QObject::tr("step %1 is damaged").arg(sheet.name_of(step))
                            : QObject::tr("step %1: %2").arg(sheet.name_of(step), mark.remark));
        break;
    }
    if (state.unread_steps() > 0) parts << QObject::tr("%1 unread").arg(shown(counted(state.unread_steps(), "step")));
    if (sheet.steps() > 0 && state.unread_steps() == sheet.steps()) {
        return QObject::tr("The search reads only a few. What has been read is kept until its files change.");
    }
    if (parts.isEmpty() && sheet.steps() == 1) return QObject::tr("It takes a second step to see a weight move.");
    if (parts.isEmpty()) {
        return sheet.order.empty() ? QString() : QObject::tr("Every weight moves as its past and its peers explain.");
    }
    if (first == departures.end()) parts.front()[0] = parts.front()[0].toUpper();
    return parts.join("; ") + '.';
}

/// The departures, and then the rows that have moved furthest.
void order_rows(RunSheet& sheet) {
    const std::size_t rows = sheet.state->rows->size();
    sheet.first_rms.assign(rows, 0);
    std::vector<float> last_rms(rows, 0);
    std::optional<std::size_t> before;
    for (std::size_t step = 0; step < sheet.steps(); ++step) {
        sheet.read_before.push_back(before);
        const StepFigures* figures = sheet.figures_at(step);
        if (figures == nullptr || figures->rms.empty()) continue;
        before = step;
        for (std::size_t row = 0; row < figures->rms.size(); ++row) {
            if (figures->rms[row] > 0) last_rms[row] = figures->rms[row];
            if (sheet.first_rms[row] == 0) sheet.first_rms[row] = last_rms[row];
        }
    }
    for (const Departure& departure : sheet.state->course.departures) {
        sheet.departures[departure.row] = departure;
        sheet.order.push_back(departure.row);
    }
    std::vector<std::pair<float, std::size_t>> others;
    for (std::size_t row = 0; row < rows; ++row) {
        if (sheet.departures.contains(row)) continue;
        others.emplace_back(last_rms[row] > 0 ? -std::abs(std::log(last_rms[row] / sheet.first_rms[row])) : 0, row);
    }
    std::ranges::sort(others);
    for (const auto& [distance, row] : others) sheet.order.push_back(row);
}

}  // namespace

RunSheet RunSheet::of(api::SharedRunState state) {
    RunSheet sheet{std::move(state)};
    order_rows(sheet);
    sheet.verdict = verdict_on_run(sheet);
    for (std::size_t step = 0; step < sheet.steps(); ++step) sheet.marks.push_back(mark_of_step(sheet, step));
    sheet.reasons = reasons_for_verdict(sheet);
    return sheet;
}

QString RunSheet::name_of(std::size_t step) const {
    const std::optional<std::int64_t>& number = state->steps[step].number;
    return number ? QString::number(*number) : shown(state->details[step].path.filename().string());
}

Shade RunSheet::shade_of(std::size_t row, std::size_t step, Measure measure) const {
    const StepFigures* figures = figures_at(step);
    if (figures == nullptr) return {Shade::Kind::empty};
    if (const Anomaly* flaw = figures->flaw_of(row)) {
        return {flaw->kind == Anomaly::Kind::blank ? Shade::Kind::other : Shade::Kind::non_finite};
    }
    const float rms = figures->rms_of(row);
    if (std::isnan(rms)) return {figures->damage.empty() ? Shade::Kind::empty : Shade::Kind::missing};
    const std::optional<std::size_t>& before = read_before[step];
    const float base = measure == Measure::norm ? first_rms[row] : before ? figures_at(*before)->rms_of(row) : rms;
    return rms > 0 && base > 0 ? Shade{Shade::Kind::ratio, static_cast<double>(rms) / base} : Shade{Shade::Kind::plain};
}

QString RunSheet::text_of(std::size_t row, std::size_t step) const {
    QString text = QObject::tr("Step %1").arg(name_of(step));
    const StepFigures* figures = figures_at(step);
    if (figures == nullptr) return text + QObject::tr(" has not been read");
    text += ranks_text(*figures, row);
    if (const Anomaly* flaw = figures->flaw_of(row)) {
        return text + '\n' + shown(flaw->detail.empty() ? flaw->title : flaw->title + ". " + flaw->detail);
    }
    const double rms = figures->rms_of(row);
    if (std::isnan(rms)) {
        return text + '\n' + (figures->damage.empty() ? QObject::tr("No figure") : shown(figures->damage));
    }
    text += QObject::tr("\nRMS %1").arg(views::number_text(rms));
    const std::optional<std::size_t>& before = read_before[step];
    if (!before) return text;
    const double ratio = rms / figures_at(*before)->rms_of(row);
    if (!std::isnormal(ratio)) return text;
    return text + QObject::tr(", %1× step %2").arg(views::number_text(ratio), name_of(*before));
}

}  // namespace shardwright::gui
