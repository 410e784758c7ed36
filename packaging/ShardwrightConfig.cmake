# Gives Shardwright::Shardwright, and for the component Mpi also Shardwright::Mpi.

include(${CMAKE_CURRENT_LIST_DIR}/Libraries.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/ShardwrightTargets.cmake)

if("Mpi" IN_LIST Shardwright_FIND_COMPONENTS AND EXISTS ${CMAKE_CURRENT_LIST_DIR}/ShardwrightMpi.cmake)
  find_package(MPI 3 QUIET COMPONENTS CXX)
  if(MPI_CXX_FOUND)
    include(${CMAKE_CURRENT_LIST_DIR}/ShardwrightMpi.cmake)
    set(Shardwright_Mpi_FOUND TRUE)
  endif()
endif()

foreach(_shardwright_component IN LISTS Shardwright_FIND_COMPONENTS)
  if(Shardwright_FIND_REQUIRED_${_shardwright_component} AND NOT Shardwright_${_shardwright_component}_FOUND)
    set(Shardwright_FOUND FALSE)
    set(Shardwright_NOT_FOUND_MESSAGE
      "${_shardwright_component} is not available. The one component is Mpi, which needs MPI here and at the build.")
  endif()
endforeach()
