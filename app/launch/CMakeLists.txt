shardwright_sources(sources)
shardwright_embed(round_trip/*.json)

add_library(shardwright_launch STATIC ${sources})
target_link_libraries(shardwright_launch PUBLIC shardwright_converters)
target_include_directories(shardwright_launch PRIVATE ${PROJECT_BINARY_DIR}/generated)
shardwright_units(shardwright_launch)
