# Settings and helpers that all of the project's targets share.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
# -O3 makes the build much slower and the programs no faster, except for the kernels, which ask for it themselves.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-sign-conversion)
# GCC 12 reports overlaps and overruns inside std::string that cannot happen (GCC bugs 105329 and 105651).
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  add_compile_options(-Wno-restrict)
endif()

find_program(CCACHE ccache)
# It cannot cache what uses precompiled headers, as the sanitized builds do.
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER AND NOT SHARDWRIGHT_SANITIZERS)
  # With a base directory, a checkout in another folder finds the same cached objects.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
endif()

# For each file that matches `pattern`, makes `#include "<folder>/<file>.inc"` expand to its text as a string literal.
function(shardwright_embed pattern)
  file(GLOB embedded CONFIGURE_DEPENDS ${pattern})
  foreach(source IN LISTS embedded)
    file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${source})
    file(READ ${source} text)
    file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/${name}.inc CONTENT "R\"embedded(@text@)embedded\"\n" @ONLY)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
  endforeach()
endfunction()

# The .cpp and .h files in and below the current folder. Adding one reconfigures the build.
function(shardwright_sources variable)
  file(GLOB_RECURSE found CONFIGURE_DEPENDS *.cpp *.h)
  set(${variable} ${found} PARENT_SCOPE)
endfunction()

# Runs moc on a target. CMake 3.25 does not run it again when a glob finds a new file, unless its timestamp is gone.
function(shardwright_automoc target)
  set_target_properties(${target} PROPERTIES AUTOMOC ON)
  file(REMOVE ${CMAKE_CURRENT_BINARY_DIR}/${target}_autogen/timestamp)
endfunction()
