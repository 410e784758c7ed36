shardwright_sources(sources)
shardwright_embed(ranks/*.json)

add_library(shardwright_operations STATIC ${sources})
target_link_libraries(shardwright_operations PUBLIC shardwright_converters)
target_include_directories(shardwright_operations PRIVATE ${PROJECT_BINARY_DIR}/generated)
