#include "converters/formats/hdf5/library/handle.h"

#include <limits>

#include "core/base/text.h"

namespace shardwright::hdf5 {
namespace {

std::recursive_mutex*& library_mutex() {
    static auto* mutex = [] {
        // Checkpoints in static objects may outlive the library's clean-up, and files that are only read need none.
        H5dont_atexit();
        return new std::recursive_mutex;
    }();
    return mutex;
}

std::exception_ptr& deferred_failure() {
    static std::exception_ptr failure;
    return failure;
}

}  // namespace

Lock::Lock() : held_(*library_mutex()) {
    H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);  // This holds for the calling thread only.
    deferred_failure() = nullptr;
}

void Lock::forget_holder() {
    library_mutex() = new std::recursive_mutex;
}

void defer_failure(std::exception_ptr failure) {
    deferred_failure() = std::move(failure);
}

std::string last_reason() {
    const char* reason = "no reason is given";
    const auto take_first = [](unsigned number, const H5E_error2_t* error, void* result) -> herr_t {
        if (number == 0 && error->desc != nullptr) *static_cast<const char**>(result) = error->desc;
        return 0;
    };
    H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, take_first, static_cast<void*>(&reason));
    return printable(reason);
}

void throw_last_error() {
    if (const auto failure = std::exchange(deferred_failure(), nullptr)) std::rethrow_exception(failure);
    const std::string reason = last_reason();
    if (reason.find("bad version") != std::string::npos) {
        throw Error(ErrorKind::unsupported,
                    "it is damaged, or in a newer form than libhdf5 {}.{}.{} knows ({}). If it was saved with "
                    "libver=\"latest\", save it without",
                    H5_VERS_MAJOR, H5_VERS_MINOR, H5_VERS_RELEASE, reason);
    }
    throw Error(ErrorKind::damaged, "libhdf5 says: {}", reason);
}

Dims to_dims(std::span<const hsize_t> numbers) {
    Dims dims;
    for (const hsize_t number : numbers) {
        if (number > hsize_t{std::numeric_limits<std::int64_t>::max()}) {
            throw Error(ErrorKind::damaged, "the size {} overflows", number);
        }
        dims.push_back(static_cast<std::int64_t>(number));
    }
    return dims;
}

Dims shape_of(hid_t space) {
    std::vector<hsize_t> extents(checked(H5Sget_simple_extent_ndims(space)));
    checked(H5Sget_simple_extent_dims(space, extents.data(), nullptr));
    return to_dims(extents);
}

}  // namespace shardwright::hdf5
