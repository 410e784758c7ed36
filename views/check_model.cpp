#include "views/check_model.h"

#include <QFont>
#include <QGuiApplication>
#include <algorithm>
#include <array>

#include "core/base/units.h"
#include "views/text.h"

namespace shardwright::views {
namespace {

constexpr std::size_t findings_at_first = 3;
constexpr std::size_t findings_on_request = 200;
constexpr std::size_t longest_repeated = 100;

struct Look {
    const char* sign;
    const char* word;
    Tone tone;
};

/// The signs differ in shape, so that colour alone tells nothing.
const Look& look_of(CheckStatus status) {
    static constexpr std::array<Look, 4> looks{{{"✓", "passed", Tone::good},
                                                {"!", "warning", Tone::warning},
                                                {"✕", "failed", Tone::bad},
                                                {"–", "skipped", Tone::muted}}};
    return looks.at(static_cast<std::size_t>(status));
}

/// "Odd shards" for "odd-shards".
QString title_of(const Check& check) {
    if (check.name == "nan") return "NaN";
    const QString name = shown(check.name);
    QString word = name.section(' ', 0, 0).replace('-', ' ').replace('_', ' ');
    return word.left(1).toUpper() + word.mid(1) + name.mid(word.size());
}

/// "rank 1 · __1_0.distcp"
QString place_text(const Finding& finding) {
    QStringList parts;
    if (finding.rank != unknown_rank) parts << CheckModel::tr("rank %1").arg(finding.rank);
    if (!finding.file.empty()) parts << shown(finding.file);
    return parts.join(" · ");
}

QString message_text(const Check& check, std::size_t number) {
    const Finding& finding = check.findings[number];
    if (!finding.tensor.empty()) {
        // A missing file is a finding in each of its tensors, with one long message.
        const bool repeats = number > 0 && finding.message.size() > longest_repeated &&
                             finding.message == check.findings[number - 1].message;
        return shown(finding.tensor) + ": " + (repeats ? CheckModel::tr("likewise") : shown(finding.message));
    }
    // Only what a rank said has lines. In a name, a newline is spelled out.
    if (!finding.file.empty()) return shown(finding.message);
    QStringList lines;
    for (const std::string_view line : split(finding.message, '\n')) lines << shown(line);
    return lines.join('\n');
}

}  // namespace

void CheckModel::reset(bool has_places) {
    beginResetModel();
    rows_.clear();
    has_places_ = has_places;
    endResetModel();
}

void CheckModel::add(const std::shared_ptr<const Check>& check) {
    const int row = rowCount({});
    beginInsertRows({}, row, row);
    rows_.push_back({Row::Kind::check, check});
    endInsertRows();
    if (!check->quotes_its_finding) insertFindings(row + 1, check, 0, findings_at_first);
}

void CheckModel::insertFindings(int at, const std::shared_ptr<const Check>& check, std::size_t first,
                                std::size_t most) {
    // A row that hides one finding might as well show it.
    const std::size_t all = check->findings.size();
    const std::size_t end = all - first <= most + 1 ? all : first + most;
    std::vector<Row> added;
    for (std::size_t i = first; i < end; ++i) added.push_back({Row::Kind::finding, check, i});
    if (end < all) added.push_back({Row::Kind::more, check, end});
    if (added.empty()) return;
    beginInsertRows({}, at, at + static_cast<int>(added.size()) - 1);
    rows_.insert(rows_.begin() + at, added.begin(), added.end());
    endInsertRows();
}

void CheckModel::listMore(int row) {
    if (!asksForMore(row)) return;
    rows_[row].kind = Row::Kind::finding;
    emit dataChanged(index(row, 0), index(row, column_count - 1));
    const Row first = rows_[row];
    insertFindings(row + 1, first.check, first.finding + 1, findings_on_request);
}

int CheckModel::worstRow() const {
    for (const CheckStatus status : {CheckStatus::fail, CheckStatus::warn}) {
        const auto found = std::ranges::find(rows_, status, [](const Row& row) { return row.check->status; });
        if (found != rows_.end()) return static_cast<int>(found - rows_.begin());
    }
    return -1;
}

const Finding* CheckModel::linkAt(int row) const {
    const auto& [kind, check, number] = rows_[row];
    const bool is_finding = kind == Row::Kind::finding || (kind == Row::Kind::check && check->quotes_its_finding);
    if (!has_places_ || !is_finding) return nullptr;
    const Finding& finding = check->findings[number];
    return finding.tensor.empty() && finding.file.empty() ? nullptr : &finding;
}

int CheckModel::rowCount(const QModelIndex& parent) const {
    return parent.isValid() ? 0 : static_cast<int>(rows_.size());
}

int CheckModel::columnCount(const QModelIndex& parent) const {
    return parent.isValid() ? 0 : column_count;
}

void CheckModel::sort(int column, Qt::SortOrder direction) {
    if (column < 0 || column == link_column) return;
    const auto key = [column](const Row& row) -> std::pair<double, std::string_view> {
        static constexpr std::array by_gravity{CheckStatus::fail, CheckStatus::warn, CheckStatus::pass};
        const Check& check = *row.check;
        if (column == status_column) {
            return {static_cast<double>(std::ranges::find(by_gravity, check.status) - by_gravity.begin()), {}};
        }
        if (column == time_column) return {check.seconds, {}};
        return {0.0, column == name_column ? check.name : check.message};
    };
    beginResetModel();
    // The rows of one check have one key, so they stay together.
    std::ranges::stable_sort(rows_, [&](const Row& a, const Row& b) {
        return direction == Qt::AscendingOrder ? key(a) < key(b) : key(b) < key(a);
    });
    endResetModel();
}

QString CheckModel::cellText(int row, int column) const {
    const auto& [kind, check, number] = rows_[row];
    if (column == link_column) return linkAt(row) != nullptr ? tr("Show in Browse") : QString();
    if (kind == Row::Kind::more) {
        return column == message_column ? shown(counted(check->findings.size() - number, "more finding") + "…")
                                        : QString();
    }
    if (kind == Row::Kind::finding) {
        if (column == name_column) return place_text(check->findings[number]);
        return column == message_column ? message_text(*check, number) : QString();
    }
    if (column == status_column) return look_of(check->status).sign;
    if (column == name_column) return title_of(*check);
    if (column == message_column) return shown(check->message);
    return check->status == CheckStatus::skip ? QString() : shown(format_duration(check->seconds));
}

Tone CheckModel::cellTone(int row, int column) const {
    const Row::Kind kind = rows_[row].kind;
    const CheckStatus status = rows_[row].check->status;
    if (column == link_column || kind == Row::Kind::more) return Tone::accent;
    if (kind == Row::Kind::finding) return column == message_column ? Tone::plain : Tone::muted;
    if (column == name_column) return status == CheckStatus::skip ? Tone::muted : Tone::plain;
    const bool is_quiet = column == time_column || (column == message_column && status == CheckStatus::pass);
    return is_quiet ? Tone::muted : look_of(status).tone;
}

QVariant CheckModel::data(const QModelIndex& index, int role) const {
    if (!index.isValid()) return {};
    const int row = index.row();
    const int column = index.column();
    const QString text = column == status_column && startsCheck(row) && role != Qt::DisplayRole
                             ? look_of(rows_[row].check->status).word
                             : cellText(row, column);
    switch (role) {
        case Qt::DisplayRole:
        case Qt::AccessibleTextRole: return text;
        case Qt::ToolTipRole: return text.isEmpty() || column > message_column ? QVariant() : plain_tool_tip(text);
        case Qt::ForegroundRole: return color_of(cellTone(row, column), QGuiApplication::palette());
        case Qt::TextAlignmentRole: {
            const Qt::Alignment across = column == status_column ? Qt::AlignHCenter : Qt::AlignLeft;
            return static_cast<int>((column == time_column ? Qt::AlignRight : across) | Qt::AlignVCenter);
        }
        case Qt::FontRole: {
            QFont font;
            if (startsCheck(row) && column <= name_column) font.setWeight(QFont::DemiBold);
            return font;
        }
        default: return {};
    }
}

QVariant CheckModel::headerData(int section, Qt::Orientation orientation, int role) const {
    if (orientation != Qt::Horizontal) return {};
    if (role == Qt::TextAlignmentRole && section == time_column) {
        return static_cast<int>(Qt::AlignRight | Qt::AlignVCenter);
    }
    if (role == Qt::ToolTipRole && section == status_column) return tr("Sort by status");
    if (role != Qt::DisplayRole) return {};
    return QStringList{QString(), tr("Check"), tr("Result"), QString(), tr("Time")}.value(section);
}

}  // namespace shardwright::views
