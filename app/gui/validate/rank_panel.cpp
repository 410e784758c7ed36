#include "app/gui/validate/rank_panel.h"

#include <QScrollBar>
#include <algorithm>

#include "app/gui/common/widgets.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

using api::RankEvent;
using views::shown;

constexpr int most_lines = 1000;
constexpr std::size_t longest_line = 2000;
constexpr int launcher = -1;

void keep(std::deque<QString>& lines, const QString& line) {
    lines.push_back(line);
    if (lines.size() > most_lines) lines.pop_front();
}

QString joined(const std::deque<QString>& lines) {
    return QStringList(lines.begin(), lines.end()).join('\n');
}

QWidget* under(QLayout* heading, QWidget* content, const QMargins& margins) {
    auto* both = new QWidget;
    auto* column = new QVBoxLayout(both);
    column->setContentsMargins(margins);
    column->setSpacing(4);
    column->addLayout(heading);
    column->addWidget(content, 1);
    return both;
}

}  // namespace

RankPanel::RankPanel(QWidget* parent) : QWidget(parent) {
    timeline_->setObjectName("timeline");
    speaker_->setObjectName("log of");
    speaker_->setAccessibleName(tr("Whose log to show"));
    speaker_->setSizeAdjustPolicy(QComboBox::AdjustToMinimumContentsLengthWithIcon);
    speaker_->setMinimumContentsLength(9);
    log_->setObjectName("rank log");
    log_->setAccessibleName(tr("Log of the ranks"));
    log_->setReadOnly(true);
    log_->setTextInteractionFlags(Qt::TextSelectableByMouse | Qt::TextSelectableByKeyboard);
    log_->setFrameShape(QFrame::NoFrame);
    log_->setMaximumBlockCount(most_lines);
    log_->setPlaceholderText(tr("Nothing yet"));
    set_fixed_font(*log_, 0.92);

    auto* timeline_heading = new QHBoxLayout;
    timeline_heading->addWidget(make_title(tr("Ranks over time")));
    timeline_heading->addStrut(speaker_->sizeHint().height());
    auto* log_heading = new QHBoxLayout;
    log_heading->addWidget(make_title(tr("Log")), 1);
    log_heading->addWidget(speaker_);
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    layout->addWidget(make_splitter(
        Qt::Horizontal, {under(timeline_heading, timeline_, {0, 8, 6, 0}), under(log_heading, log_, {12, 8, 0, 0})},
        {6800, 3200}));

    connect(speaker_, &QComboBox::currentIndexChanged, this, &RankPanel::showLog);
    connect(timeline_, &views::RankTimeline::rankChosen, this,
            [this](std::optional<int> rank) { speaker_->setCurrentIndex(rank ? speaker_->findData(*rank) : 0); });
    clear();
}

void RankPanel::clear() {
    rank_lines_.clear();
    all_lines_.clear();
    since_latest_event_.invalidate();
    history_ = {};
    timeline_->resetView();
    timeline_->setPlaceholder(tr("Waiting for the ranks to start…"));
    speaker_->clear();
    speaker_->addItem(tr("All ranks"));
    speaker_->addItem(tr("Launcher"), launcher);
}

void RankPanel::stop() {
    timeline_->setPlaceholder(tr("No rank has run."));
    if (!since_latest_event_.isValid()) hide();
}

QString RankPanel::take(const RankEvent& event) {
    const auto line = [&](const QString& text) {
        const QString speaker = event.rank < 0 ? tr("launcher") : tr("rank %1").arg(event.rank);
        return QString("%1 %2: %3").arg(QString::number(event.seconds, 'f', 2), speaker, text);
    };
    const QString text = shown(std::string_view(event.text).substr(0, longest_line));
    switch (event.kind) {
        case RankEvent::Kind::phase_began: history_.begin_phase(event.rank, event.text, event.seconds); return {};
        case RankEvent::Kind::phase_ended: {
            const std::optional<double> taken = history_.end_phase(event.rank, event.text, event.seconds);
            return taken ? line(tr("%1 took %2 s").arg(text, QString::number(*taken, 'f', 3))) : QString();
        }
        case RankEvent::Kind::failed:
            history_.mark_failure(event.rank, event.seconds);
            return line(tr("FAILED: %1").arg(text));
        case RankEvent::Kind::output: break;
    }
    return line(text);
}

void RankPanel::follow(std::span<const RankEvent> events) {
    timeline_->update();
    if (events.empty()) {
        if (!since_latest_event_.isValid()) return;
        return history_.advance_to(latest_event_ + static_cast<double>(since_latest_event_.elapsed()) / 1000);
    }
    history_.advance_to(latest_event_ = events.back().seconds);
    since_latest_event_.start();
    const std::optional<int> chosen = chosenRank();
    std::deque<QString> news;
    int ranks = 0;
    for (const RankEvent& event : events) {
        ranks = std::max(ranks, event.rank + 1);
        const QString line = take(event);
        if (line.isEmpty()) continue;
        keep(all_lines_, line);
        keep(rank_lines_[event.rank], line);
        if (!chosen || chosen == event.rank) keep(news, line);
    }
    for (int rank = speaker_->count() - 2; rank < ranks; ++rank) speaker_->addItem(tr("Rank %1").arg(rank), rank);
    if (!news.empty()) log_->appendPlainText(joined(news));
}

std::optional<int> RankPanel::chosenRank() const {
    const QVariant rank = speaker_->currentData();
    return rank.isValid() ? std::optional(rank.toInt()) : std::nullopt;
}

void RankPanel::showLog() {
    const std::optional<int> rank = chosenRank();
    timeline_->setChosenRank(rank == launcher ? std::nullopt : rank);
    log_->setPlainText(joined(rank ? rank_lines_[*rank] : all_lines_));
    log_->verticalScrollBar()->setValue(log_->verticalScrollBar()->maximum());
}

}  // namespace shardwright::gui
