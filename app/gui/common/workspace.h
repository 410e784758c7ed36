#pragma once

#include <QDateTime>
#include <QObject>
#include <functional>
#include <map>
#include <optional>

#include "app/gui/common/document.h"
#include "app/gui/common/spot.h"

namespace shardwright::api {
struct Verdict;
}

namespace shardwright::gui {

/// In the order of the tabs.
enum class Page : std::uint8_t { overview, browse, run, compare, convert, merge, validate };

/// What a look at a checkpoint has found. It holds until one of the files changes.
struct Verdict {
    /// A checkpoint has one verdict of each at most. The sidebar shows the worst, and of equals the last of these.
    enum class Source : std::uint8_t { scan, run, resume, validate };

    Source source = Source::scan;
    QString word;  ///< For the sidebar: "sound", "departs", "NaN", "failed".
    views::Tone tone = views::Tone::muted;
    QString remark = {};  ///< A sentence.
    /// The job takes it before it reads: `Workspace::filesOf(place)`, and then `FileStamp::renewed`.
    FileStamp stamp = {};
    /// Those of the checks that failed.
    std::shared_ptr<const std::vector<Finding>> findings = nullptr;
    QDateTime time = QDateTime::currentDateTime();

    [[nodiscard]] static Verdict of(const api::Verdict& kept, const FileStamp& stamp);
};

[[nodiscard]] QDateTime date_time_of(std::chrono::system_clock::time_point time);

/// What is open in the window and what is known of it, shared by all pages. They also ask each other for things
/// through it. It belongs to the UI thread, and never touches a disk.
class Workspace : public QObject {
    Q_OBJECT

public:
    /// A checkpoint, or a step of a run.
    struct Row : NotedPlace {
        SharedDocument document = nullptr;  ///< A step is opened when it is first chosen.
        std::map<Verdict::Source, Verdict> verdicts = {};
        bool is_outdated = false;                             ///< The files have changed since `document` was read.
        std::optional<FileStamp> compared_as = std::nullopt;  ///< Its files when they were last compared.
    };

    using QObject::QObject;

    /// Null if nothing is open.
    [[nodiscard]] const SharedDocument& current() const { return current_; }
    /// In the order of opening. The steps of a run are neighbours, oldest first.
    [[nodiscard]] const std::vector<Row>& rows() const { return rows_; }
    [[nodiscard]] std::vector<Place> places() const;
    /// Null if it is not listed.
    [[nodiscard]] const Row* rowOf(const Place& place) const;
    /// Oldest first. Empty unless that run is open.
    [[nodiscard]] std::vector<NotedPlace> stepsOf(const std::filesystem::path& run) const;
    /// Whether its files have changed since it was opened.
    [[nodiscard]] bool isOutdated(const Place& place) const;
    [[nodiscard]] FileStamp filesOf(const Place& place) const;
    /// The one that the sidebar shows. Null if there is none.
    [[nodiscard]] const Verdict* verdictOn(const Place& place) const;
    [[nodiscard]] const Verdict* verdictOn(const Place& place, Verdict::Source source) const;
    /// The findings of all its verdicts.
    [[nodiscard]] std::vector<std::shared_ptr<const std::vector<Finding>>> faultsOf(const Place& place) const;

    /// Makes `document` current. It takes the place of one that was opened from the same place.
    void add(const SharedDocument& document);
    /// Lists these for the run, and keeps what is known of those that stay. The current step stays listed.
    void setSteps(const std::filesystem::path& run, const std::vector<NotedPlace>& steps);
    /// Makes it current, or asks for it to be opened.
    void choose(const Place& place);
    void closeIf(const std::function<bool(const Place&)>& is_closed);

    /// Replaces the one of the same source. Nothing happens if `place` is not listed.
    void setVerdict(const Place& place, Verdict verdict);
    void dropVerdict(const Place& place, Verdict::Source source);
    /// Has `filesChanged` tell when they are no longer as `stamp` has them, even of a step that was never opened.
    void noteCompared(const Place& place, std::optional<FileStamp> stamp);
    /// Forgets what was found on the files before they came to be as `now` has them.
    void expire(const Place& place, const FileStamp& now);

    /// @{ Each of these turns to a page, which then gets the signal of the like name. By then the checkpoint is
    /// current, except for `compare`.
    void browse(const Place& place, const Spot& spot);
    void showOverSteps(const Place& place, const Spot& spot);
    void compare(const Place& left, const Place& right);
    void exportModel(const Place& place);
    void resumeOn(const Place& place);
    /// @}

signals:
    void currentChanged();
    /// Also when a run has a new step, or one of its steps has been finished.
    void placesChanged();
    void verdictChanged(const shardwright::gui::Place& place);
    /// Whatever a page shows of that checkpoint is now out of date.
    void filesChanged(const shardwright::gui::Place& place);

    void browseWanted(const shardwright::gui::Spot& spot);
    void overStepsWanted(const shardwright::gui::Spot& spot);
    void comparisonWanted(const shardwright::gui::Place& left, const shardwright::gui::Place& right);
    void exportWanted();
    void resumptionWanted();

    /// These two are for the window. It turns to `page` once all is open, and then calls `arrive`.
    void openRequested(const shardwright::gui::Place& place);
    void pageRequested(shardwright::gui::Page page, const std::function<void()>& arrive);

private:
    [[nodiscard]] Row* find(const Place& place);
    /// False if nothing has changed.
    bool list(const std::filesystem::path& run, const std::vector<NotedPlace>& steps);

    std::vector<Row> rows_;
    SharedDocument current_;
};

}  // namespace shardwright::gui
