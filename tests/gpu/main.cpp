#include <cstdio>
#include <stdexcept>
#include <vector>

#include "tests/gpu/harness.h"

int main(int argc, char** argv) try {
    const std::vector<std::string_view> arguments(argv + 1, argv + argc);
    if (arguments.empty() || (arguments[0] != "cpu" && arguments[0] != "cuda")) {
        throw std::invalid_argument("the arguments are cpu or cuda, and perhaps a part of a check's name");
    }
    return shardwright::test::run_checks(arguments[0] == "cuda", arguments.size() > 1 ? arguments[1] : "");
} catch (const std::exception& failure) {
    std::fprintf(stderr, "%s\n", failure.what());
    return 1;
}
