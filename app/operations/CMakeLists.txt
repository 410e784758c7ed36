shardwright_sources(sources)

add_library(shardwright_operations STATIC ${sources})
target_link_libraries(shardwright_operations PUBLIC shardwright_converters)
