# The targets are an ordinary library, so that every build tries them on their seeds. Only libFuzzer needs Clang.
add_library(shardwright_fuzz_targets STATIC array_targets.cpp exercise.cpp memory_folder.cpp seeds.cpp targets.cpp
            text_targets.cpp torch_targets.cpp)
target_link_libraries(shardwright_fuzz_targets PUBLIC shardwright_test_support)
target_compile_options(shardwright_fuzz_targets PRIVATE -O0)
shardwright_units(shardwright_fuzz_targets)
target_link_libraries(shardwright-tests PRIVATE shardwright_fuzz_targets)

add_library(shardwright_fuzz_entry OBJECT entry.cpp)
target_link_libraries(shardwright_fuzz_entry PUBLIC shardwright_fuzz_targets)
if(SHARDWRIGHT_FUZZERS)
  add_executable(shardwright-fuzz)
  target_link_libraries(shardwright-fuzz PRIVATE shardwright_fuzz_entry)
  target_link_options(shardwright-fuzz PRIVATE -fsanitize=fuzzer)
endif()
