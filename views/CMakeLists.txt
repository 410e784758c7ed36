shardwright_sources(sources)

add_library(shardwright_views STATIC ${sources})
shardwright_automoc(shardwright_views)
shardwright_units(shardwright_views)
target_link_libraries(shardwright_views PUBLIC shardwright_core Qt6::Widgets)
