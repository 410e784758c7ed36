#include "converters/formats/hdf5/library/driver.h"

#include <limits>

#include "converters/formats/hdf5/heap_guard.h"

namespace shardwright::hdf5 {
namespace {

constexpr haddr_t max_address = std::numeric_limits<std::int64_t>::max();

struct DriverFile : H5FD_t {
    SharedSource source;
    haddr_t end = 0;
    HeapGuard heaps = {};
};

/// What the callbacks share with the call that is under way. The Lock guards it.
struct Exchange {
    const SharedSource* to_open = nullptr;
    haddr_t latest_end = 0;
    const void* probe = nullptr;
    std::int64_t probed_offset = -1;
} exchange;

const DriverFile& own(const H5FD_t* file) {
    return *static_cast<const DriverFile*>(file);
}

H5FD_t* open_file(const char* /*name*/, unsigned /*flags*/, hid_t /*access*/, haddr_t /*max_address*/) {
    if (exchange.to_open != nullptr) return new (std::nothrow) DriverFile{{}, *exchange.to_open};
    defer_failure(std::make_exception_ptr(Error(ErrorKind::unsupported, "its path leads through an external link")));
    return nullptr;
}

herr_t read_file(H5FD_t* file, H5FD_mem_t kind, hid_t /*transfer*/, haddr_t address, size_t size, void* buffer) {
    const auto offset = static_cast<std::int64_t>(address);
    if (buffer == exchange.probe) {
        exchange.probed_offset = offset;
        return 0;
    }
    try {
        const std::span bytes(static_cast<std::byte*>(buffer), size);
        own(file).source->read(offset, bytes);
        // The library asks for a global heap as it does for raw data.
        if (kind == H5FD_MEM_DRAW) static_cast<DriverFile*>(file)->heaps.screen(*own(file).source, offset, bytes);
        return 0;
    } catch (...) {
        defer_failure(std::current_exception());
        return -1;
    }
}

hid_t register_driver() {
    H5FD_class_t driver{};
    driver.name = "shardwright";
    driver.maxaddr = max_address;
    driver.fc_degree = H5F_CLOSE_WEAK;
    driver.open = open_file;
    driver.read = read_file;
    driver.write = [](H5FD_t*, H5FD_mem_t, hid_t, haddr_t, size_t, const void*) { return -1; };
    driver.close = [](H5FD_t* file) {
        delete &own(file);
        return 0;
    };
    driver.cmp = [](const H5FD_t* a, const H5FD_t* b) {
        return int{own(a).source > own(b).source} - int{own(a).source < own(b).source};
    };
    driver.get_eoa = [](const H5FD_t* file, H5FD_mem_t) { return own(file).end; };
    driver.set_eoa = [](H5FD_t* file, H5FD_mem_t, haddr_t end) {
        static_cast<DriverFile*>(file)->end = end;
        exchange.latest_end = end;
        return 0;
    };
    // With the true size, the library would refuse all of a truncated file.
    driver.get_eof = [](const H5FD_t*, H5FD_mem_t) { return max_address; };
    return checked(H5FDregister(&driver));
}

Handle access_properties() {
    Handle access(H5Pcreate(H5P_FILE_ACCESS));
    checked(H5Pset_driver(access, register_driver(), nullptr));
    H5AC_cache_config_t cache{};
    cache.version = H5AC__CURR_CACHE_CONFIG_VERSION;
    checked(H5Pget_mdc_config(access, &cache));
    // The library counts entries by their size on disk. In memory a chunk index takes several times that.
    cache.max_size = cache.initial_size;
    checked(H5Pset_mdc_config(access, &cache));
    checked(H5Pset_evict_on_close(access, true));  // A dataset's decoded header takes 40 kB, and is read once.
    checked(H5Pset_cache(access, 0, 0, 0, 1));     // Decoded chunks are cached by us.
    return access;
}

}  // namespace

OpenedFile open_with_driver(const SharedSource& source) {
    static const auto* const access = new Handle(access_properties());
    exchange.to_open = &source;
    const hid_t id = H5Fopen("source", H5F_ACC_RDONLY, *access);
    exchange.to_open = nullptr;
    return {Handle(id), static_cast<std::int64_t>(exchange.latest_end)};
}

std::int64_t offset_read_by(const std::function<void()>& read, const void* buffer) {
    exchange = {.probe = buffer};
    try {
        read();
    } catch (...) {
        exchange = {};
        throw;
    }
    const std::int64_t offset = std::exchange(exchange, {}).probed_offset;
    if (offset < 0) throw Error(ErrorKind::unsupported, "libhdf5 does not tell where a chunk is");
    return offset;
}

}  // namespace shardwright::hdf5
