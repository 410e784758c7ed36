# The library on real MPI ranks. scenarios_test.cpp starts the ranks' program, and judges the files that it leaves.
# The other suites run shardwright-worker: round trips, how ranks are launched and how they die, and simulated GPUs.

file(GLOB rank_sources CONFIGURE_DEPENDS rank/*.cpp rank/*.h)
add_executable(scenario-rank ${rank_sources} pattern.h)
add_executable(train-example ${PROJECT_SOURCE_DIR}/examples/train.cpp)
foreach(program scenario-rank train-example)
  target_link_libraries(${program} PRIVATE Shardwright::Shardwright Shardwright::Mpi)
endforeach()
target_link_libraries(scenario-rank PRIVATE MPI::MPI_CXX)
shardwright_units(scenario-rank)

set(suites scenarios round_trips launches gpu_trips)
list(TRANSFORM suites APPEND _test.cpp OUTPUT_VARIABLE suite_sources)
add_executable(shardwright-scenarios ../main.cpp site.cpp ${suite_sources})
shardwright_automoc(shardwright-scenarios)
shardwright_units(shardwright-scenarios)
target_link_libraries(shardwright-scenarios PRIVATE shardwright_test_support)
target_compile_definitions(shardwright-scenarios PRIVATE "ON_RANKS=\"${CMAKE_CURRENT_SOURCE_DIR}/on_ranks.sh\"")
add_dependencies(shardwright-scenarios shardwright shardwright-worker scenario-rank train-example)
if(TARGET shardwright_cuda)
  add_dependencies(shardwright-scenarios shardwright_cuda shardwright_cuda_simulated)
endif()
foreach(program scenario-rank shardwright-scenarios)
  target_compile_options(${program} PRIVATE -O0)
endforeach()

# Each test function is a CTest test of its own.
foreach(suite IN LISTS suites)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${suite}_test.cpp)
  file(STRINGS ${suite}_test.cpp functions REGEX "^    void [a-z0-9_]+\\(\\) {$")
  list(TRANSFORM functions REPLACE "^    void ([a-z0-9_]+).*" "\\1")
  list(FILTER functions EXCLUDE REGEX "_data$")
  foreach(function IN LISTS functions)
    add_test(NAME scenarios/${function} COMMAND shardwright-scenarios scenarios/${suite} ${function})
    set_tests_properties(scenarios/${function} PROPERTIES LABELS scenarios RESOURCE_LOCK mpi
      SKIP_REGULAR_EXPRESSION "SKIP   :")
  endforeach()
endforeach()
