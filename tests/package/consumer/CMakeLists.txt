# A project outside ours, as a user would write it.
cmake_minimum_required(VERSION 3.25)
project(Consumer LANGUAGES CXX)

find_package(Shardwright 0.1 REQUIRED OPTIONAL_COMPONENTS Mpi)

add_executable(reshard ${EXAMPLES}/reshard.cpp)
target_link_libraries(reshard PRIVATE Shardwright::Shardwright)
if(Shardwright_Mpi_FOUND)
  add_executable(train ${EXAMPLES}/train.cpp)
  target_link_libraries(train PRIVATE Shardwright::Shardwright Shardwright::Mpi)
endif()
