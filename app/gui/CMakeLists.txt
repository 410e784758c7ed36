shardwright_sources(sources)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")

# All but main is a library, so that tests can drive the window.
add_library(shardwright_window STATIC ${sources})
shardwright_automoc(shardwright_window)
target_link_libraries(shardwright_window PUBLIC shardwright_operations shardwright_views)
target_compile_definitions(shardwright_window PUBLIC SHARDWRIGHT_VERSION="${PROJECT_VERSION}")

add_executable(shardwright-gui main.cpp)
target_link_libraries(shardwright-gui PRIVATE shardwright_window)

file(COPY ${PROJECT_SOURCE_DIR}/examples/tiny-lora DESTINATION ${PROJECT_BINARY_DIR}/examples)
