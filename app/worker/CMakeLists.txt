shardwright_sources(sources)

add_executable(shardwright-worker ${sources})
target_link_libraries(shardwright-worker PRIVATE shardwright_launch shardwright_mpi)
shardwright_units(shardwright-worker)
