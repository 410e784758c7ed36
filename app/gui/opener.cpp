#include "app/gui/opener.h"

#include <utility>

namespace shardwright::gui {

void Opener::open(const Place& place, const std::filesystem::path& step) {
    waiting_.emplace_back(place, step);
    if (!isBusy()) openNext();
}

void Opener::afterOpening(std::function<void()> next) {
    if (!isBusy()) return next();
    after_opening_ = std::move(next);
}

void Opener::openNext() {
    if (waiting_.empty()) {
        emit finished();
        if (const auto next = std::exchange(after_opening_, nullptr)) next();
        return;
    }
    const auto place = std::make_shared<Place>(waiting_.front().first);
    const std::filesystem::path step = waiting_.front().second;
    waiting_.pop_front();
    emit began(*place);
    runner_.start(
        [place, step](Progress& progress) { return open_document(*place = plain_place(*place), progress, step); },
        [this](const SharedDocument& document) {
            emit opened(document);
            openNext();
        },
        [this, place](const Error& error) {
            after_opening_ = nullptr;
            if (error.kind() == ErrorKind::cancelled) waiting_.clear();
            emit failed(*place, error);
            openNext();
        });
}

}  // namespace shardwright::gui
