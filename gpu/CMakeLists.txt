# libshardwright-cuda.so. The files in real/ reach the GPU, and tests/gpu/simulated/ stands in for them and for CUDA's
# runtime. All the rest is compiled once, and linked into both modules.

set(SHARDWRIGHT_CUDA_ARCHITECTURES "80-real;90" CACHE STRING
    "The GPUs to compile for, oldest first, as CUDA_ARCHITECTURES takes them")
set(CMAKE_CUDA_ARCHITECTURES ${SHARDWRIGHT_CUDA_ARCHITECTURES})
string(REGEX MATCH "^[0-9]+" oldest_gpu "${SHARDWRIGHT_CUDA_ARCHITECTURES}")
if(NOT oldest_gpu)
  message(FATAL_ERROR "SHARDWRIGHT_CUDA_ARCHITECTURES must be numbers, as in 80-real;90")
endif()
enable_language(CUDA)

set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
# The module calls nothing in the program, so that any program can load it.
set(borrowed base/diagnostic.cpp base/text.cpp base/units.cpp engine/device.cpp engine/partial_results.cpp tensor/box.cpp tensor/cast.cpp
    tensor/dtype.cpp)
list(TRANSFORM borrowed PREPEND ${PROJECT_SOURCE_DIR}/core/)
add_library(shardwright_cuda_core STATIC ${borrowed})
set_target_properties(shardwright_cuda_core PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_include_directories(shardwright_cuda_core PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(shardwright_cuda_core PUBLIC fmt::fmt Threads::Threads)

file(GLOB host_sources CONFIGURE_DEPENDS *.cpp *.h kernels/*.h)
file(GLOB real_sources CONFIGURE_DEPENDS real/*.cpp)
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ENV NCCL_ROOT PATH_SUFFIXES include)
if(NOT NCCL_INCLUDE_DIR)
  message(STATUS "nccl.h was not found: the CUDA module will have no NCCL Communicator")
  list(FILTER host_sources EXCLUDE REGEX "/nccl[^/]*$")
  list(FILTER real_sources EXCLUDE REGEX "/nccl[^/]*$")
endif()

add_library(shardwright_cuda_host OBJECT ${host_sources})
target_include_directories(shardwright_cuda_host SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_compile_definitions(shardwright_cuda_host PRIVATE SHARDWRIGHT_OLDEST_GPU=${oldest_gpu})
target_link_libraries(shardwright_cuda_host PUBLIC shardwright_cuda_core)
if(NCCL_INCLUDE_DIR)
  target_include_directories(shardwright_cuda_host SYSTEM PUBLIC ${NCCL_INCLUDE_DIR})
  target_compile_definitions(shardwright_cuda_host PUBLIC SHARDWRIGHT_HAS_NCCL)
endif()

add_library(shardwright_cuda_kernels OBJECT real/kernels.cu)
target_include_directories(shardwright_cuda_kernels PRIVATE ${PROJECT_SOURCE_DIR})
# CMake 3.25 cannot ask nvcc for C++20, and the kernels do not need it.
set_target_properties(shardwright_cuda_kernels PROPERTIES CUDA_STANDARD 17)
# This replaces the project's warning flags, which are not nvcc's. Results must be the CPU's, so nothing is contracted
# or flushed to zero. The PTX and the cubins are kept for the tests that read them.
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/kept)
set_property(TARGET shardwright_cuda_kernels PROPERTY COMPILE_OPTIONS
  --fmad=false --ftz=false --keep --keep-dir=${CMAKE_CURRENT_BINARY_DIR}/kept)

add_library(shardwright_cuda MODULE ${real_sources})
set_target_properties(shardwright_cuda PROPERTIES
  OUTPUT_NAME shardwright-cuda LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} CUDA_RUNTIME_LIBRARY None)
# Its runtime is its own and hidden, so it cannot clash with a trainer's. They meet in the driver.
target_link_libraries(shardwright_cuda PRIVATE
  shardwright_cuda_host shardwright_cuda_kernels CUDA::cudart_static ${CMAKE_DL_LIBS})
target_link_options(shardwright_cuda PRIVATE ${SHARDWRIGHT_SELF_CONTAINED} LINKER:--exclude-libs,ALL)

include(GNUInstallDirs)
install(TARGETS shardwright_cuda LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
