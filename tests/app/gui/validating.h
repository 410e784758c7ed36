#pragma once

#include <QJsonArray>
#include <QJsonObject>
#include <cmath>

#include "tests/app/gui/user.h"

/// For the tests of the Validate page.
namespace shardwright::test {

/// 64 rows of 8, all different, with NaN in column 5 of `bad_row`.
inline Tensor sample_weight(const std::string& name, int bad_row = -1) {
    return floats(name, {64, 8}, [=](int i) { return i == 8 * bad_row + 5 ? NAN : std::sin(static_cast<float>(i)); });
}

inline QModelIndex check_cell(const User& user, int row, int column) {
    return user.the<QTreeView>("checks").model()->index(row, column);
}

/// The first row whose result holds `text`. Throws if there is none.
inline int row_with(const User& user, const QString& text) {
    for (int row = 0; row < user.rows_in("checks"); ++row) {
        const bool has_link = !check_cell(user, row, views::CheckModel::link_column).data().toString().isEmpty();
        const bool is_wanted = has_link || text.contains("more findings");
        if (is_wanted && check_cell(user, row, views::CheckModel::message_column).data().toString().contains(text)) {
            return row;
        }
    }
    throw std::runtime_error("no such finding in:\n" + user.outline("checks").join('\n').toStdString());
}

inline void click_cell(const User& user, int row, int column) {
    auto& table = user.the<QTreeView>("checks");
    table.scrollTo(check_cell(user, row, column));
    user.click_at(*table.viewport(), table.visualRect(check_cell(user, row, column)).center());
}

/// The first letters of the checks' statuses, as a screen reader is told them: "ppfs".
inline QString statuses_on_page(const User& user) {
    QString letters;
    for (int row = 0; row < user.rows_in("checks"); ++row) {
        letters +=
            check_cell(user, row, views::CheckModel::status_column).data(Qt::AccessibleTextRole).toString().left(1);
    }
    return letters;
}

inline QString statuses_in(const QJsonObject& report) {
    QString letters;
    for (const auto& check : report["checks"].toArray()) letters += check.toObject()["status"].toString().left(1);
    return letters;
}

}  // namespace shardwright::test
