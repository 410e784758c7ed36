#include "tests/support/places.h"

namespace shardwright::test {

std::filesystem::path corpus_folder() {
    return SOURCE_FOLDER "/tests/fixtures/corpus";
}

std::filesystem::path tiny_llama() {
    return SOURCE_FOLDER "/examples/tiny-llama";
}

std::filesystem::path built_program(std::string_view name) {
    return std::filesystem::path(PROGRAM_FOLDER) / name;
}

}  // namespace shardwright::test
