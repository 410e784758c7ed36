shardwright_sources(sources)

add_executable(shardwright-worker ${sources})
target_link_libraries(shardwright-worker PRIVATE shardwright_operations shardwright_mpi)
