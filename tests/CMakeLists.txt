# Each *_test.cpp is one Qt Test suite and one CTest test. They share two executables, since linking is the slow part.

file(GLOB support CONFIGURE_DEPENDS support/*.cpp support/*.h)
add_library(shardwright_test_support STATIC ${support})
target_link_libraries(shardwright_test_support PUBLIC shardwright_launch Qt6::Test)
set_source_files_properties(support/places.cpp PROPERTIES COMPILE_OPTIONS
  "-DSOURCE_FOLDER=\"${PROJECT_SOURCE_DIR}\";-DPROGRAM_FOLDER=\"${CMAKE_RUNTIME_OUTPUT_DIRECTORY}\"")
shardwright_units(shardwright_test_support)

function(shardwright_test_program program main)
  list(TRANSFORM ARGN APPEND "/*_test.cpp" OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE suites CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${patterns})
  add_executable(${program} ${main} ${suites})
  shardwright_automoc(${program})
  shardwright_units(${program})
  target_link_libraries(${program} PRIVATE shardwright_test_support)
  # The tests' own code is not worth optimising, and compiles twice as fast without.
  target_compile_options(${program} PRIVATE -O0)
  foreach(file IN LISTS suites)
    string(REPLACE "_test.cpp" "" suite ${file})
    add_test(NAME ${suite} COMMAND ${program} ${suite})
  endforeach()
endfunction()

shardwright_test_program(shardwright-tests main.cpp core converters app/launch app/cli fuzz)
add_executable(reshard-example ${PROJECT_SOURCE_DIR}/examples/reshard.cpp)
target_link_libraries(reshard-example PRIVATE Shardwright::Shardwright)
add_dependencies(shardwright-tests shardwright reshard-example)

add_executable(save-and-load-example ${PROJECT_SOURCE_DIR}/examples/save_and_load.cpp)
target_link_libraries(save-and-load-example PRIVATE Shardwright::Shardwright)
add_test(NAME examples/save_and_load COMMAND save-and-load-example ${CMAKE_CURRENT_BINARY_DIR}/save-and-load)

find_package(Python3 3.9 QUIET)
if(Python3_FOUND AND NOT SHARDWRIGHT_SANITIZERS)
  add_test(NAME hashes COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/hashes/output_hashes.py $<TARGET_FILE:shardwright>)
endif()

add_subdirectory(faults)
add_subdirectory(fuzz)

add_executable(async-save-bench bench/async_save.cpp)
target_link_libraries(async-save-bench PRIVATE Shardwright::Shardwright)

if(TARGET installed)
  add_test(NAME package COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package/check.sh ${PROJECT_BINARY_DIR})
endif()

add_executable(slow-store-bench bench/slow_store.cpp)
target_link_libraries(slow-store-bench PRIVATE shardwright_test_support)

if(TARGET shardwright_mpi)
  add_subdirectory(scenarios)
endif()

if(TARGET shardwright_window)
  shardwright_test_program(shardwright-gui-tests gui_main.cpp views app/gui)
  target_link_libraries(shardwright-gui-tests PRIVATE shardwright_window)
  add_dependencies(shardwright-gui-tests shardwright shardwright-gui)
  if(TARGET shardwright-worker)
    add_dependencies(shardwright-gui-tests shardwright-worker)
  endif()

  add_executable(window-bench bench/window.cpp bench/file_calls.cpp)
  target_link_libraries(window-bench PRIVATE shardwright_window Qt6::Test ${CMAKE_DL_LIBS})
  target_compile_options(window-bench PRIVATE -O0)
endif()
