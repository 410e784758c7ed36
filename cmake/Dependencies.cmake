# `./run` installs these from Debian. Qt and MPI are optional: the library and the command line build without them.

include(${CMAKE_CURRENT_LIST_DIR}/Libraries.cmake)
find_package(CLI11 2.1 REQUIRED)

if(SHARDWRIGHT_MPI)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI 3 QUIET COMPONENTS CXX)
  if(NOT MPI_CXX_FOUND)
    message(STATUS "MPI was not found: the library will have one process only, and the scenarios will not be built")
  endif()
endif()

if(SHARDWRIGHT_GUI OR SHARDWRIGHT_TESTS)
  find_package(Qt6 6.4 QUIET COMPONENTS Widgets Test)
  if(NOT Qt6_FOUND)
    message(STATUS "Qt 6.4 was not found: shardwright-gui and the tests will not be built")
  endif()
endif()
