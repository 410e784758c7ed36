# Sets SHARDWRIGHT_HAS_CUDA if there is a toolkit whose nvcc works with this compiler.

option(SHARDWRIGHT_CUDA "Build the CUDA module, if nvcc is found" ON)

set(SHARDWRIGHT_HAS_CUDA OFF)
if(SHARDWRIGHT_CUDA)
  find_package(CUDAToolkit 12 QUIET)
endif()
if(SHARDWRIGHT_CUDA AND CUDAToolkit_FOUND)
  # The toolkit may have been found where the PATH does not lead.
  if(NOT DEFINED ENV{CUDACXX})
    set(ENV{CUDACXX} ${CUDAToolkit_NVCC_EXECUTABLE})
  endif()
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    set(SHARDWRIGHT_HAS_CUDA ON)
  endif()
endif()
if(NOT SHARDWRIGHT_HAS_CUDA)
  message(STATUS "A working nvcc 12 or later was not found or not wanted: the CUDA module will not be built")
endif()
