#include "converters/formats/hdf5/library/image_driver.h"

#include <algorithm>
#include <array>
#include <limits>

namespace shardwright::hdf5 {
namespace {

struct Settings {
    FileImage* image;
};

struct ImageFile : H5FD_t {
    FileImage* image;
};

FileImage& image_of(const H5FD_t* file) {
    return *static_cast<const ImageFile*>(file)->image;
}

H5FD_t* open_image(const char* /*name*/, unsigned /*flags*/, hid_t access, haddr_t /*max_address*/) {
    const auto* settings = static_cast<const Settings*>(H5Pget_driver_info(access));
    return settings != nullptr ? new (std::nothrow) ImageFile{{}, settings->image} : nullptr;
}

herr_t write_image(H5FD_t* file, H5FD_mem_t /*kind*/, hid_t /*transfer*/, haddr_t at, size_t size, const void* bytes) {
    try {
        image_of(file).write(static_cast<std::int64_t>(at), {static_cast<const char*>(bytes), size});
        return 0;
    } catch (...) {
        defer_failure(std::current_exception());
        return -1;
    }
}

hid_t register_image_driver() {
    H5FD_class_t driver{};
    driver.name = "shardwright-image";
    driver.maxaddr = std::numeric_limits<std::int64_t>::max();
    driver.fc_degree = H5F_CLOSE_SEMI;  // Closing fails if an object is still open, and so not yet in the image.
    driver.fapl_size = sizeof(Settings);
    std::ranges::copy(std::array<H5FD_mem_t, H5FD_MEM_NTYPES> H5FD_FLMAP_DICHOTOMY, driver.fl_map);
    driver.open = open_image;
    driver.write = write_image;
    driver.read = [](H5FD_t* file, H5FD_mem_t, hid_t, haddr_t at, size_t size, void* bytes) {
        image_of(file).read(static_cast<std::int64_t>(at), {static_cast<char*>(bytes), size});
        return 0;
    };
    driver.close = [](H5FD_t* file) {
        delete static_cast<ImageFile*>(file);
        return 0;
    };
    driver.query = [](const H5FD_t*, unsigned long* features) {
        *features = H5FD_FEAT_AGGREGATE_METADATA | H5FD_FEAT_AGGREGATE_SMALLDATA;
        return 0;
    };
    driver.get_eoa = [](const H5FD_t* file, H5FD_mem_t) { return static_cast<haddr_t>(image_of(file).size); };
    driver.get_eof = driver.get_eoa;
    driver.set_eoa = [](H5FD_t* file, H5FD_mem_t, haddr_t end) {
        image_of(file).size = static_cast<std::int64_t>(end);
        return 0;
    };
    return checked(H5FDregister(&driver));
}

}  // namespace

Handle access_to(FileImage& image) {
    static const hid_t driver = register_image_driver();
    Handle access(H5Pcreate(H5P_FILE_ACCESS));
    const Settings settings{&image};
    checked(H5Pset_driver(access, driver, &settings));
    return access;
}

}  // namespace shardwright::hdf5
