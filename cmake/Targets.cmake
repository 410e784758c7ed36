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

option(SHARDWRIGHT_UNITS "Compile each folder as one unit, which is three times as quick" ON)
# What handles every byte or every shard. The rest is built with -O1, in two thirds of the time. Tests choose their own.
set(SHARDWRIGHT_HOT_FOLDERS "^(core/(base|tensor|storage|checkpoint|engine)|converters/containers|converters/formats/dcp|gpu|tests)")
# What runs once for a command, a file or a click. -Og takes 60% of the time of -O1, and the difference does not show.
set(SHARDWRIGHT_COLD_FOLDERS
    "^(app|core/training|converters/(checks|trainers|formats/(hdf5|nemo|numpy|zarr)|transforms/(lora|optimizer|quantize)))")
# Headers and common templates cost each unit several seconds, so the folders that one pattern matches share a unit.
# They must be optimised alike.
set(SHARDWRIGHT_JOINED_FOLDERS
    "core/(base|tensor|storage.*)" "core/(layout|ranks|gpu|write)" "core/analysis.*" "core/training.*"
    "converters/containers.*" "converters/model.*" "converters/formats/(hdf5.*|nemo|numpy|zarr)"
    "converters/formats(/safetensors|/deepspeed)?" "converters/formats/(orbax|torch)"
    "converters/(checks|transforms/(lora|quantize))"
    "app/launch.*" "app/worker.*"
    "app/gui(/common|/welcome)?" "app/gui/(overview|run|browse)" "app/gui/(compare|convert|merge|validate)")
# GCC takes the sources in a unit for headers. And it collects its garbage so often that that takes a tenth of the time.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set(SHARDWRIGHT_UNIT_OPTIONS -Wno-subobject-linkage --param=ggc-min-heapsize=786432)
endif()

find_program(CCACHE ccache)
# It cannot cache what uses precompiled headers, as the sanitized builds do.
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER AND NOT SHARDWRIGHT_SANITIZERS)
  # With a base directory, a checkout in another folder finds the same cached objects. In depend mode, a miss does not
  # run the preprocessor twice.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_DEPEND=1 ${CCACHE})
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

# Makes `#include "<folder>/all.inc"` expand to a pair of literals for each JSON file in `folder`: its stem and its text.
function(shardwright_embed_folder folder)
  file(GLOB embedded CONFIGURE_DEPENDS ${folder}/*.json)
  set(pairs "")
  foreach(source IN LISTS embedded)
    cmake_path(GET source STEM name)
    file(READ ${source} text)
    string(APPEND pairs "{\"${name}\", R\"embedded(${text})embedded\"},\n")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
  endforeach()
  file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/${folder})
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/${name}/all.inc CONTENT "@pairs@" @ONLY)
endfunction()

# The .cpp and .h files in and below the current folder. Adding one reconfigures the build.
function(shardwright_sources variable)
  file(GLOB_RECURSE found CONFIGURE_DEPENDS *.cpp *.h)
  set(${variable} ${found} PARENT_SCOPE)
endfunction()

# Compiles the sources of each of the target's folders as one unit, so that their headers are parsed once. Sources
# with options of their own stay apart. CMake's unity files name absolute paths, which would keep checkouts from
# sharing ccache and the linter's results.
function(shardwright_units target)
  if(NOT SHARDWRIGHT_UNITS)
    return()
  endif()
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  set(folders "")
  foreach(source IN LISTS sources)
    get_source_file_property(options ${source} COMPILE_OPTIONS)
    get_source_file_property(is_left_out ${source} HEADER_FILE_ONLY)
    cmake_path(ABSOLUTE_PATH source NORMALIZE)
    file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${source})
    cmake_path(IS_PREFIX PROJECT_BINARY_DIR ${source} is_generated)
    if(options OR is_left_out OR is_generated)
      continue()
    endif()
    cmake_path(GET name PARENT_PATH folder)
    foreach(pattern IN LISTS SHARDWRIGHT_JOINED_FOLDERS)
      if(folder MATCHES "^${pattern}$")
        string(MAKE_C_IDENTIFIER ${pattern} group)
        if(NOT DEFINED first_in_${group})
          set(first_in_${group} ${folder})
        endif()
        set(folder ${first_in_${group}})
      endif()
    endforeach()
    list(APPEND folders ${folder})
    string(APPEND unit_of_${folder} "#include \"${name}\"  // NOLINT(bugprone-suspicious-include)\n")
    set_source_files_properties(${source} PROPERTIES HEADER_FILE_ONLY ON)
  endforeach()
  list(REMOVE_DUPLICATES folders)
  foreach(folder IN LISTS folders)
    set(unit ${CMAKE_CURRENT_BINARY_DIR}/units/${target}/${folder}.cpp)
    file(CONFIGURE OUTPUT ${unit} CONTENT "${unit_of_${folder}}" @ONLY)
    target_sources(${target} PRIVATE ${unit})
    set_property(SOURCE ${unit} PROPERTY COMPILE_OPTIONS ${SHARDWRIGHT_UNIT_OPTIONS})
    if(folder MATCHES "${SHARDWRIGHT_COLD_FOLDERS}")
      set_property(SOURCE ${unit} APPEND PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-Og>)
    elseif(NOT folder MATCHES "${SHARDWRIGHT_HOT_FOLDERS}")
      set_property(SOURCE ${unit} APPEND PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
    endif()
  endforeach()
endfunction()

# Runs moc on a target. CMake 3.25 does not run it again when a glob finds a new file, unless its timestamp is gone.
function(shardwright_automoc target)
  set_target_properties(${target} PROPERTIES AUTOMOC ON)
  file(REMOVE ${CMAKE_CURRENT_BINARY_DIR}/${target}_autogen/timestamp)
  set_property(SOURCE ${CMAKE_CURRENT_BINARY_DIR}/${target}_autogen/mocs_compilation.cpp PROPERTY COMPILE_OPTIONS -O0)
endfunction()
