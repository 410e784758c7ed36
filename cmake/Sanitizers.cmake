# What the presets `asan` and `tsan` add. Include this before the targets, and call shardwright_tune_sanitized after.

set(SHARDWRIGHT_SANITIZERS "" CACHE STRING "What to pass to Clang's -fsanitize, such as address,undefined")
option(SHARDWRIGHT_FUZZERS "Build tests/fuzz/ with libFuzzer, and instrument the library for it" OFF)

if(SHARDWRIGHT_SANITIZERS)
  set(sanitize -fsanitize=${SHARDWRIGHT_SANITIZERS} -fno-sanitize-recover=all -fno-omit-frame-pointer -gline-tables-only)
  # Warnings are the default build's business.
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${sanitize};-w>")
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${SHARDWRIGHT_SANITIZERS} -fuse-ld=lld)
else()
  # For the CUDA modules. Sanitized, they take the sanitizers' runtime from the program.
  set(SHARDWRIGHT_SELF_CONTAINED LINKER:--no-undefined)
endif()

# Instrumented code is slow to compile. So headers are precompiled, and only what handles bulk data is optimised.
function(shardwright_tune_sanitized)
  if(NOT SHARDWRIGHT_SANITIZERS)
    return()
  endif()
  target_compile_options(shardwright_core PRIVATE -O1)
  if(SHARDWRIGHT_FUZZERS)
    target_compile_options(shardwright_converters PRIVATE -O1 -fsanitize=fuzzer-no-link)
    target_compile_options(shardwright_core PRIVATE -fsanitize=fuzzer-no-link)
    file(GLOB kernels ${PROJECT_SOURCE_DIR}/core/engine/cpu_*.cpp ${PROJECT_SOURCE_DIR}/core/tensor/cast.cpp)
    set_property(SOURCE ${kernels} TARGET_DIRECTORY shardwright_core APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=fuzzer-no-link)
  endif()
  set(common <algorithm> <filesystem> <functional> <map> <memory> <mutex> <ranges> <set> <thread> <unordered_map> <variant>
             <fmt/format.h> <fmt/ranges.h> <nlohmann/json.hpp>)
  foreach(target shardwright_core shardwright_converters shardwright_operations shardwright shardwright-worker)
    if(TARGET ${target})
      target_precompile_headers(${target} PRIVATE ${common})
    endif()
  endforeach()
  foreach(target shardwright_views shardwright_window shardwright-gui-tests)
    if(TARGET ${target})
      target_precompile_headers(${target} PRIVATE ${common} <QtWidgets>)
    endif()
  endforeach()
  if(TARGET shardwright-tests)
    target_precompile_headers(shardwright-tests PRIVATE ${common} <QTest>)
  endif()
endfunction()
