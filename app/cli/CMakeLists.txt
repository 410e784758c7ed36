shardwright_sources(sources)

add_executable(shardwright ${sources})
target_link_libraries(shardwright PRIVATE shardwright_launch CLI11::CLI11)
target_compile_definitions(shardwright PRIVATE SHARDWRIGHT_VERSION="${PROJECT_VERSION}")
shardwright_units(shardwright)
