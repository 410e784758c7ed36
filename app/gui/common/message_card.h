#pragma once

#include <QBoxLayout>
#include <functional>
#include <vector>

#include "app/gui/common/widgets.h"
#include "core/base/diagnostic.h"

namespace shardwright::gui {

/// Paragraphs in a box, each in its own tone and with a button for each of its remedies. It hides itself while it has
/// none.
class MessageCard : public QWidget {
    Q_OBJECT

public:
    struct Line {
        QString text;
        Tone tone = Tone::plain;
        std::vector<Remedy> remedies = {};
    };

    /// Gives what a remedy's button does, or null if the page has no field for its option.
    using RemedyActions = std::function<std::function<void()>(const Remedy&)>;

    explicit MessageCard(QWidget* parent = nullptr);

    /// A remedy that has no action is spelled out for the command line.
    void setRemedyActions(RemedyActions actions) { actions_ = std::move(actions); }
    /// Off while the lines are about a form that has changed since.
    void setRemediesEnabled(bool is_enabled);
    void setLines(const std::vector<Line>& lines);
    /// The paragraphs, joined by newlines.
    [[nodiscard]] QString text() const { return paragraphs_.join('\n'); }

private:
    void addParagraph(const QString& text, Tone tone);
    void addRemedies(const std::vector<Remedy>& remedies);

    QVBoxLayout* layout_ = new QVBoxLayout(this);
    RemedyActions actions_;
    QStringList paragraphs_;
    std::vector<QWidget*> parts_;
    bool are_remedies_enabled_ = true;
};

using Lines = std::vector<MessageCard::Line>;

/// "On the command line, --dtype float32: Write float32."
[[nodiscard]] QString spelled_out(const Remedy& remedy);

}  // namespace shardwright::gui
