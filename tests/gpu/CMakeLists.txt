# These tests use neither Qt nor MPI. on_device.sh builds them with kit/CMakeLists.txt as the top level.

add_library(shardwright_gpu_harness STATIC main.cpp harness.cpp harness.h arrays.cpp arrays.h)
target_link_libraries(shardwright_gpu_harness PUBLIC shardwright_core)
target_compile_options(shardwright_gpu_harness PUBLIC -O1 -ffp-contract=off)

file(GLOB checks CONFIGURE_DEPENDS *_checks.cpp)
add_executable(shardwright-gpu-tests ${checks})
target_link_libraries(shardwright-gpu-tests PRIVATE shardwright_gpu_harness)

# A test that ends with 77 lacks hardware or a tool.
function(shardwright_gpu_test name module)
  add_test(NAME gpu/${name} COMMAND ${ARGN})
  set_tests_properties(gpu/${name} PROPERTIES LABELS gpu SKIP_RETURN_CODE 77)
  if(module)
    set_tests_properties(gpu/${name} PROPERTIES ENVIRONMENT SHARDWRIGHT_CUDA_MODULE=$<TARGET_FILE:${module}>)
  endif()
endfunction()

shardwright_gpu_test(conformance-cpu "" shardwright-gpu-tests cpu)
if(NOT TARGET shardwright_cuda)
  return()
endif()

file(GLOB simulation CONFIGURE_DEPENDS simulated/*.cpp simulated/*.h)
file(GLOB simulation_checks CONFIGURE_DEPENDS simulated_only/*.cpp)
if(NOT NCCL_INCLUDE_DIR)
  list(FILTER simulation EXCLUDE REGEX "/nccl[^/]*$")
  list(FILTER simulation_checks EXCLUDE REGEX "/nccl[^/]*$")
endif()

add_library(shardwright_cuda_simulated SHARED ${simulation})
set_target_properties(shardwright_cuda_simulated PROPERTIES
  OUTPUT_NAME shardwright-cuda-simulated LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
target_link_libraries(shardwright_cuda_simulated PRIVATE shardwright_cuda_host)
target_link_options(shardwright_cuda_simulated PRIVATE ${SHARDWRIGHT_SELF_CONTAINED})
target_include_directories(shardwright_cuda_simulated SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS})
# Kernels read memory as vectors of words, whatever was written there.
target_compile_options(shardwright_cuda_simulated PRIVATE -fno-strict-aliasing -ffp-contract=off -fno-semantic-interposition)

add_executable(shardwright-gpu-simulation-tests ${simulation_checks})
target_link_libraries(shardwright-gpu-simulation-tests PRIVATE shardwright_gpu_harness shardwright_cuda_simulated)
add_dependencies(shardwright-gpu-tests shardwright_cuda shardwright_cuda_simulated)

shardwright_gpu_test(conformance-simulated shardwright_cuda_simulated shardwright-gpu-tests cuda)
shardwright_gpu_test(conformance-hardware shardwright_cuda shardwright-gpu-tests cuda)
shardwright_gpu_test(pipeline-simulated shardwright_cuda_simulated shardwright-gpu-simulation-tests cuda)

set(kept ${PROJECT_BINARY_DIR}/gpu/kept)
shardwright_gpu_test(no-spills "" ${CMAKE_CURRENT_SOURCE_DIR}/machine_code.sh report ${kept} ${CUDAToolkit_BIN_DIR}/ptxas)
shardwright_gpu_test(wide-loads "" ${CMAKE_CURRENT_SOURCE_DIR}/machine_code.sh loads ${kept})

if(TARGET shardwright)
  set(comparison ${CMAKE_CURRENT_SOURCE_DIR}/compare_with_cpu.sh $<TARGET_FILE:shardwright>)
  shardwright_gpu_test(commands-simulated shardwright_cuda_simulated ${comparison})
  # Without a module named, this also shows that the program finds the one beside it.
  shardwright_gpu_test(commands-hardware "" ${comparison})
  shardwright_gpu_test(errors-simulated shardwright_cuda_simulated
    ${CMAKE_CURRENT_SOURCE_DIR}/device_errors.sh $<TARGET_FILE:shardwright>)
endif()

add_library(shardwright_gpu_bench OBJECT bench.cpp)
target_link_libraries(shardwright_gpu_bench PUBLIC shardwright_gpu_harness)
target_include_directories(shardwright_gpu_bench SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
add_executable(gpu-bench)
target_link_libraries(gpu-bench PRIVATE shardwright_gpu_bench CUDA::cudart_static)
add_executable(gpu-bench-simulated EXCLUDE_FROM_ALL)
target_link_libraries(gpu-bench-simulated PRIVATE shardwright_gpu_bench shardwright_cuda_simulated)
