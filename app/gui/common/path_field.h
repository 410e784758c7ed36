#pragma once

#include <QLineEdit>
#include <filesystem>

namespace shardwright::gui {

/// A line for a path. Until it has the focus, one that is too long loses its start, and the tool tip has all of it.
class PathLine : public QLineEdit {
    Q_OBJECT

protected:
    bool event(QEvent* event) override;
    void paintEvent(QPaintEvent* event) override;

private:
    [[nodiscard]] QRect textRect() const;
    [[nodiscard]] bool isTooLong() const;
};

/// A path that is typed, or chosen in a dialog.
class PathField : public QWidget {
    Q_OBJECT

public:
    /// For `any`, the button asks whether it is a folder or a file, since no dialog takes both.
    enum class Kind : std::uint8_t { folder, file, json_file, any };

    /// `name` is for the dialog, tests and screen readers.
    PathField(const QString& name, Kind kind, const QString& placeholder, QWidget* parent = nullptr);

    [[nodiscard]] std::filesystem::path path() const;
    void setPath(const std::filesystem::path& path);

signals:
    void changed();

private:
    void choose(Kind kind);

    QLineEdit* text_ = new PathLine;
};

}  // namespace shardwright::gui
