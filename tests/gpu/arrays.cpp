#include "tests/gpu/arrays.h"

#include <algorithm>
#include <cmath>

#include "core/tensor/cast.h"
#include "tests/gpu/harness.h"

namespace shardwright::test {
namespace {

constexpr std::int64_t margin = 64;
constexpr char untouched = '\x5a';

Device::Buffer any_memory(const Device& device, Dice& dice, std::int64_t bytes) {
    switch (dice.between(0, 3)) {
        case 0: return cpu_device().allocate(bytes);
        case 1: return device.allocate(bytes);
        case 2:
            // These come from each of several GPUs in turn.
            if (Device::Buffer borrowed = device.borrow_resident(bytes)) return borrowed;
            [[fallthrough]];
        default: return device.allocate_resident(bytes);
    }
}

}  // namespace

Array::Array(const Device& device, Dice& dice, const std::string& content, std::int64_t alignment)
    : device_(&device),
      lead_(margin + (dice.one_in(2) ? 0 : alignment * dice.between(1, 15))),
      size_(std::ssize(content)),
      memory_(any_memory(device, dice, lead_ + size_ + margin)) {
    const std::string all = std::string(lead_, untouched) + content + std::string(margin, untouched);
    device.gather({1, {std::ssize(all)}, {1}, {1}}, bytes_of(all), memory_.get());
}

std::string Array::content() const {
    std::string all(lead_ + size_ + margin, '\0');
    device_->gather({1, {std::ssize(all)}, {1}, {1}}, memory_.get(), bytes_of(all));
    EXPECT(all.substr(0, lead_) + all.substr(lead_ + size_) == std::string(lead_ + margin, untouched));
    return all.substr(lead_, size_);
}

void expect_same_bytes(const std::string& found, const std::string& wanted) {
    EXPECT_EQUAL(found.size(), wanted.size());
    const auto [one, other] = std::ranges::mismatch(found, wanted);
    if (one == found.end()) return;
    fail(__FILE__, __LINE__,
         fmt::format("byte {} of {} is {:#04x}, not {:#04x}", one - found.begin(), found.size(),
                     static_cast<unsigned char>(*one), static_cast<unsigned char>(*other)));
}

void expect_close(const char* what, long double found, long double wanted, double relative) {
    if (found == wanted || (std::isnan(found) && std::isnan(wanted))) return;
    if (std::isfinite(wanted) && std::abs(found - wanted) <= relative * std::abs(wanted)) return;
    fail(__FILE__, __LINE__, fmt::format("{} is {}, not {}", what, found, wanted));
}

std::vector<float> random_floats(Dice& dice, std::int64_t count) {
    std::vector<float> numbers(count);
    for (float& number : numbers) number = static_cast<float>(dice.between(-1'000'000'000, 1'000'000'000)) * 1e-9F;
    return numbers;
}

std::string cast_on_cpu(DType from, DType to, const std::string& elements) {
    const std::int64_t count = std::ssize(elements) / width_of(from);
    std::string result(count * width_of(to), '\0');
    cast_floats(from, to, bytes_of(elements), bytes_of(result), count);
    return result;
}

std::vector<DType> cast_targets() {
    return {DType::float64,       DType::float32,     DType::float16,         DType::bfloat16,
            DType::float8_e4m3fn, DType::float8_e5m2, DType::float8_e4m3fnuz, DType::float8_e5m2fnuz};
}

}  // namespace shardwright::test
