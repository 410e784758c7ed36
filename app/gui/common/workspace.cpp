#include "app/gui/common/workspace.h"

#include <algorithm>
#include <utility>

#include "converters/api/scan.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

int gravity_of(const Verdict& verdict) {
    if (verdict.tone != views::Tone::bad) return verdict.tone == views::Tone::warning ? 1 : 0;
    // The others say what is wrong with a step, and `resume` only that something is.
    return verdict.source == Verdict::Source::resume ? 2 : 3;
}

/// Whether the row was compared when its files were not as `now` has them. It tells so once.
bool expire_comparison(Workspace::Row& row, const FileStamp& now) {
    if (!row.compared_as || row.compared_as->is_like(now)) return false;
    row.compared_as.reset();
    return true;
}

}  // namespace

Verdict Verdict::of(const api::Verdict& kept, const FileStamp& stamp) {
    const bool is_of_scan = kept.by == api::Verdict::By::scan;
    // Sound models have outliers too, so those are no reason for a warning in every list.
    const views::Tone doubt = is_of_scan ? views::Tone::muted : views::Tone::warning;
    return {.source = is_of_scan ? Source::scan : Source::validate,
            .word = views::shown(kept.word),
            .tone = kept.status == CheckStatus::fail   ? views::Tone::bad
                    : kept.status == CheckStatus::warn ? doubt
                                                       : views::Tone::good,
            .remark = views::shown(kept.text),
            .stamp = stamp,
            .time = date_time_of(kept.time)};
}

QDateTime date_time_of(std::chrono::system_clock::time_point time) {
    return QDateTime::fromSecsSinceEpoch(std::chrono::system_clock::to_time_t(time));
}

std::vector<Place> Workspace::places() const {
    std::vector<Place> places(rows_.size());
    std::ranges::transform(rows_, places.begin(), &Row::place);
    return places;
}

const Workspace::Row* Workspace::rowOf(const Place& place) const {
    // Numbers are quicker to compare than paths.
    const auto row =
        std::ranges::find_if(rows_, [&](const Row& any) { return any.place.step == place.step && any.place == place; });
    return row == rows_.end() ? nullptr : &*row;
}

Workspace::Row* Workspace::find(const Place& place) {
    const Row* row = rowOf(place);
    return row == nullptr ? nullptr : &rows_[row - rows_.data()];
}

std::vector<NotedPlace> Workspace::stepsOf(const std::filesystem::path& run) const {
    std::vector<NotedPlace> steps;
    for (const NotedPlace& row : rows_) {
        if (!run.empty() && row.place.run == run) steps.push_back(row);
    }
    return steps;
}

bool Workspace::isOutdated(const Place& place) const {
    const Row* row = rowOf(place);
    return row != nullptr && row->is_outdated;
}

FileStamp Workspace::filesOf(const Place& place) const {
    const Row* row = rowOf(place);
    if (row == nullptr) return {};
    return row->document ? row->document->stamp : FileStamp({row->path});
}

const Verdict* Workspace::verdictOn(const Place& place) const {
    const Row* row = rowOf(place);
    if (row == nullptr) return nullptr;
    const Verdict* worst = nullptr;
    for (const auto& [source, verdict] : row->verdicts) {
        if (worst == nullptr || gravity_of(verdict) >= gravity_of(*worst)) worst = &verdict;
    }
    return worst;
}

const Verdict* Workspace::verdictOn(const Place& place, Verdict::Source source) const {
    const Row* row = rowOf(place);
    return row == nullptr || !row->verdicts.contains(source) ? nullptr : &row->verdicts.at(source);
}

std::vector<std::shared_ptr<const std::vector<Finding>>> Workspace::faultsOf(const Place& place) const {
    std::vector<std::shared_ptr<const std::vector<Finding>>> faults;
    if (const Row* row = rowOf(place)) {
        for (const auto& [source, verdict] : row->verdicts) {
            if (verdict.findings) faults.push_back(verdict.findings);
        }
    }
    return faults;
}

bool Workspace::list(const std::filesystem::path& run, const std::vector<NotedPlace>& steps) {
    if (stepsOf(run) == steps) return false;
    std::vector<Row> listed;
    for (const NotedPlace& step : steps) {
        const Row* known = rowOf(step.place);
        static_cast<NotedPlace&>(listed.emplace_back(known != nullptr ? *known : Row())) = step;
    }
    const auto is_of_run = [&](const Row& row) { return row.place.run == run; };
    const auto at = std::ranges::find_if(rows_, is_of_run) - rows_.begin();
    std::erase_if(rows_, is_of_run);
    rows_.insert(rows_.begin() + at, listed.begin(), listed.end());
    return true;
}

void Workspace::add(const SharedDocument& document) {
    const Place& place = document->place;
    if (!document->steps.empty()) {
        list(place.run, document->steps);
        for (Row& row : rows_) {
            if (row.place.run == place.run) row.document = nullptr;
        }
    }
    Row* row = find(place);
    if (row == nullptr) row = &rows_.emplace_back(Row{{place, {}}});
    row->document = current_ = document;
    row->is_outdated = false;
    const bool was_compared_otherwise = expire_comparison(*row, document->stamp);
    const bool has_changed = std::erase_if(row->verdicts, [&](const auto& entry) {
                                 return !entry.second.stamp.is_like(document->stamp);
                             }) > 0;
    emit placesChanged();
    emit currentChanged();
    if (!has_changed && !was_compared_otherwise) return;
    emit verdictChanged(place);
    emit filesChanged(place);
}

void Workspace::setSteps(const std::filesystem::path& run, const std::vector<NotedPlace>& steps) {
    if (std::ranges::find(rows_, run, [](const Row& row) { return row.place.run; }) == rows_.end()) return;
    std::vector<NotedPlace> kept = steps;
    if (current_ && current_->place.run == run && std::ranges::count(steps, current_->place, &NotedPlace::place) == 0) {
        // A trainer deletes its oldest steps.
        kept.insert(kept.begin(), {current_->place,
                                   tr("deleted"),
                                   views::Tone::warning,
                                   {},
                                   rowOf(current_->place)->path,
                                   current_->place.name()});
    }
    if (list(run, kept)) emit placesChanged();
}

void Workspace::choose(const Place& place) {
    const Row* row = rowOf(place);
    if (row == nullptr || !row->document || (row->is_outdated && row->document != current_)) {
        emit openRequested(place);
    } else if (std::exchange(current_, row->document) != row->document) {
        emit currentChanged();
    }
}

void Workspace::closeIf(const std::function<bool(const Place&)>& is_closed) {
    if (std::erase_if(rows_, [&](const Row& row) { return is_closed(row.place); }) == 0) return;
    if (current_ && is_closed(current_->place)) {
        current_ = nullptr;
        for (const Row& row : rows_) {
            if (row.document) current_ = row.document;
        }
    }
    emit placesChanged();
    emit currentChanged();
}

void Workspace::setVerdict(const Place& place, Verdict verdict) {
    Row* row = find(place);
    if (row == nullptr) return;
    const Verdict::Source source = verdict.source;
    row->verdicts.insert_or_assign(source, std::move(verdict));
    emit verdictChanged(place);
}

void Workspace::dropVerdict(const Place& place, Verdict::Source source) {
    Row* row = find(place);
    if (row != nullptr && row->verdicts.erase(source) > 0) emit verdictChanged(place);
}

void Workspace::noteCompared(const Place& place, std::optional<FileStamp> stamp) {
    if (Row* row = find(place)) row->compared_as = std::move(stamp);
}

void Workspace::expire(const Place& place, const FileStamp& now) {
    Row* row = find(place);
    if (row == nullptr) return;
    const auto expired =
        std::erase_if(row->verdicts, [&](const auto& entry) { return !entry.second.stamp.is_like(now); });
    const bool is_outdated = row->document && !row->document->stamp.is_like(now);
    const bool was_compared_otherwise = expire_comparison(*row, now);
    if (std::exchange(row->is_outdated, is_outdated) == is_outdated && expired == 0 && !was_compared_otherwise) return;
    emit verdictChanged(place);
    emit filesChanged(place);
}

void Workspace::browse(const Place& place, const Spot& spot) {
    choose(place);
    emit pageRequested(Page::browse, [this, spot] { emit browseWanted(spot); });
}

void Workspace::showOverSteps(const Place& place, const Spot& spot) {
    choose(place);
    emit pageRequested(Page::run, [this, spot] { emit overStepsWanted(spot); });
}

void Workspace::compare(const Place& left, const Place& right) {
    emit pageRequested(Page::compare, [this, left, right] { emit comparisonWanted(left, right); });
}

void Workspace::exportModel(const Place& place) {
    choose(place);
    emit pageRequested(Page::convert, [this] { emit exportWanted(); });
}

void Workspace::resumeOn(const Place& place) {
    choose(place);
    emit pageRequested(Page::convert, [this] { emit resumptionWanted(); });
}

}  // namespace shardwright::gui
