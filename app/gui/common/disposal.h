#pragma once

#include <memory>

#include "app/gui/common/work_queue.h"

namespace shardwright::gui {

[[nodiscard]] WorkQueue& disposal_queue();

/// As `std::make_shared`, but the object is destroyed in the background, whichever thread lets go of it last. Freeing
/// the index of a large checkpoint takes long, and closes its files.
template <typename T, typename... Arguments>
[[nodiscard]] std::shared_ptr<T> make_off_thread(Arguments&&... arguments) {
    return {new T(std::forward<Arguments>(arguments)...),
            [](const T* unused) { disposal_queue().post([unused] { delete unused; }); }};
}

template <typename T>
[[nodiscard]] std::shared_ptr<const T> share_off_thread(T object) {
    return make_off_thread<T>(std::move(object));
}

}  // namespace shardwright::gui
