# Fails, stops and kills the built programs at chosen system calls. CTest runs a seeded sample, and
# SHARDWRIGHT_FAULTS=all makes the same suites try every call.

# It is loaded into shells and MPI launchers too, which have no sanitizer's runtime.
add_library(fault-shim MODULE shim.cpp)
set_target_properties(fault-shim PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
if(SHARDWRIGHT_SANITIZERS)
  target_compile_options(fault-shim PRIVATE -fno-sanitize=all)
  target_link_options(fault-shim PRIVATE -fno-sanitize=all)
endif()

add_executable(fault-trainer trainer.cpp)
target_link_libraries(fault-trainer PRIVATE Shardwright::Shardwright)

add_executable(shardwright-faults ../main.cpp faulty_run.cpp scene.cpp sweep.cpp writers.cpp readers_test.cpp writers_test.cpp)
shardwright_automoc(shardwright-faults)
shardwright_units(shardwright-faults)
target_link_libraries(shardwright-faults PRIVATE shardwright_test_support)
add_dependencies(shardwright-faults shardwright fault-shim fault-trainer)
if(TARGET shardwright-worker)
  add_dependencies(shardwright-faults shardwright-worker)
endif()
foreach(program fault-trainer shardwright-faults)
  target_compile_options(${program} PRIVATE -O0)
endforeach()

foreach(suite faults/readers faults/writers)
  add_test(NAME ${suite} COMMAND shardwright-faults ${suite})
  set_tests_properties(${suite} PROPERTIES LABELS faults)
endforeach()
set_tests_properties(faults/writers PROPERTIES RESOURCE_LOCK mpi)
