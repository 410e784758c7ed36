# The top level for on_device.sh: builds the module and its tests where there is nothing but nvcc, CMake and a compiler.
# Core, fmt and the other libraries come ready-made from the folder KIT.

cmake_minimum_required(VERSION 3.25)
project(ShardwrightOnDevice LANGUAGES CXX)

cmake_path(SET PROJECT_SOURCE_DIR NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../../..)
include(${PROJECT_SOURCE_DIR}/cmake/Targets.cmake)
include(${PROJECT_SOURCE_DIR}/cmake/Cuda.cmake)
include(${PROJECT_SOURCE_DIR}/cmake/Sanitizers.cmake)
if(NOT SHARDWRIGHT_HAS_CUDA)
  message(FATAL_ERROR "This needs nvcc")
endif()
find_package(Threads REQUIRED)

file(GLOB libraries ${KIT}/lib/shardwright/*.so*)
file(GLOB fmt_library ${KIT}/lib/shardwright/libfmt.so*)
add_library(fmt::fmt INTERFACE IMPORTED)
target_include_directories(fmt::fmt INTERFACE ${KIT}/include)
target_link_libraries(fmt::fmt INTERFACE ${fmt_library})

add_library(shardwright_core INTERFACE)
target_include_directories(shardwright_core INTERFACE ${PROJECT_SOURCE_DIR})
target_link_libraries(shardwright_core INTERFACE
  ${KIT}/lib/libshardwright_core.a ${libraries} fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})

add_subdirectory(${PROJECT_SOURCE_DIR}/gpu gpu)
add_subdirectory(.. tests)
