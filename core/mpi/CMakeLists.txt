add_library(shardwright_mpi STATIC mpi_communicator.cpp mpi_communicator.h)
add_library(Shardwright::Mpi ALIAS shardwright_mpi)
target_link_libraries(shardwright_mpi PUBLIC shardwright_core PRIVATE MPI::MPI_CXX)
