// What libFuzzer calls. It passes over arguments that start with two dashes, so these are ours:
//
//     --target=NAME     which to run; without it, the names are printed
//     --seeds=FOLDER    write the target's seeds there first

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "tests/fuzz/targets.h"
#include "tests/support/files.h"

namespace {

using namespace shardwright;

const fuzz::Target* chosen = nullptr;

std::string_view option(std::span<char*> arguments, std::string_view prefix) {
    for (const std::string_view argument : arguments) {
        if (argument.starts_with(prefix)) return argument.substr(prefix.size());
    }
    return "";
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(const int* count, char*** given) {
    const std::span arguments(*given, *count);
    const std::string_view name = option(arguments, "--target=");
    const auto found = std::ranges::find(fuzz::targets(), name, &fuzz::Target::name);
    if (found == fuzz::targets().end()) {
        for (const fuzz::Target& target : fuzz::targets()) fmt::print("{}\n", target.name);
        std::exit(name.empty() ? 0 : 2);
    }
    chosen = &*found;
    if (const std::filesystem::path folder = option(arguments, "--seeds="); !folder.empty()) {
        int number = 0;
        for (const std::string& seed : chosen->seeds()) {
            test::write_file(folder / fmt::format("seed-{}", ++number), seed);
        }
    }
    return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
    std::ignore = chosen->takes({reinterpret_cast<const char*>(bytes), size});
    return 0;
}
