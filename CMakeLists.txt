cmake_minimum_required(VERSION 3.25)
project(Shardwright VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "Open, inspect and convert sharded training checkpoints")

option(SHARDWRIGHT_GUI "Build the desktop app, if Qt 6 is found" ON)
option(SHARDWRIGHT_MPI "Build the MPI Communicator, if MPI is found" ON)
option(SHARDWRIGHT_TESTS "Build the tests, if Qt 6 is found" ${PROJECT_IS_TOP_LEVEL})

include(cmake/Targets.cmake)
include(cmake/Dependencies.cmake)

add_subdirectory(core)
add_subdirectory(converters)
if(SHARDWRIGHT_GUI AND TARGET Qt6::Widgets)
  add_subdirectory(views)
endif()
add_subdirectory(app)
if(SHARDWRIGHT_TESTS AND TARGET Qt6::Test)
  enable_testing()
  add_subdirectory(tests)
endif()
