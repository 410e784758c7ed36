#pragma once

#include <QThreadPool>
#include <memory>

namespace shardwright::gui {

/// Shares `object`, and destroys it in the background, whichever thread lets go of it last. Freeing the index of a
/// large checkpoint takes long, and closes its files.
template <typename T>
[[nodiscard]] std::shared_ptr<const T> share_off_thread(T object) {
    return {new T(std::move(object)),
            [](const T* unused) { QThreadPool::globalInstance()->start([unused] { delete unused; }); }};
}

}  // namespace shardwright::gui
