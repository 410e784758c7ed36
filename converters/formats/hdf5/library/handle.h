#pragma once

#include <hdf5.h>

#include <exception>
#include <mutex>
#include <span>
#include <string>
#include <utility>

#include "core/base/error.h"
#include "core/tensor/box.h"

/// Calling libhdf5. Whatever takes or holds an `hid_t` needs a Lock.
namespace shardwright::hdf5 {

/// Admits one thread to the library, which not every build of it does by itself. A thread may nest these.
class Lock {
public:
    Lock();

    /// For a child that was forked under a Lock, whose holder is no thread of its own.
    static void forget_holder();

private:
    std::scoped_lock<std::recursive_mutex> held_;
};

/// Keeps the exception of a callback, which cannot pass through C, for `throw_last_error`.
void defer_failure(std::exception_ptr failure);

/// The innermost reason that the library gives for the call that just failed.
[[nodiscard]] std::string last_reason();

[[noreturn]] void throw_last_error();

/// Passes on the result of a library call, unless it is negative.
template <typename Result>
Result checked(Result result) {
    if (result < 0) throw_last_error();
    return result;
}

/// Owns an identifier of any kind.
class Handle {
public:
    explicit Handle(hid_t id) : id_(checked(id)) {}
    Handle(Handle&& other) noexcept : id_(std::exchange(other.id_, H5I_INVALID_HID)) {}
    ~Handle() {
        if (id_ >= 0) H5Idec_ref(id_);
    }

    /// Closes it now. Unlike the destructor, this tells if what was pending could not be written.
    void close() && { checked(H5Idec_ref(std::exchange(id_, H5I_INVALID_HID))); }

    operator hid_t() const { return id_; }

private:
    hid_t id_;
};

/// Throws if a number does not fit.
[[nodiscard]] Dims to_dims(std::span<const hsize_t> numbers);

[[nodiscard]] Dims shape_of(hid_t space);

/// The result of a call that writes a string into a buffer of a given size, and returns its full length.
template <typename Get>
[[nodiscard]] std::string string_from(Get get) {
    std::string text(static_cast<std::size_t>(checked(get(nullptr, 0))), '\0');
    checked(get(text.data(), text.size() + 1));
    return text;
}

}  // namespace shardwright::hdf5
