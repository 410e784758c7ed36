shardwright_sources(sources)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")

# All but main is a library, so that tests can drive the window.
add_library(shardwright_window STATIC ${sources})
shardwright_automoc(shardwright_window)
shardwright_units(shardwright_window)
target_link_libraries(shardwright_window PUBLIC shardwright_launch shardwright_views)
target_compile_definitions(shardwright_window PUBLIC SHARDWRIGHT_VERSION="${PROJECT_VERSION}")
# The window shows a PNG, since Qt's SVG reader is a package apart: rsvg-convert shardwright.svg -o shardwright.png
qt_add_resources(shardwright_window icon PREFIX / FILES shardwright.png)

add_executable(shardwright-gui main.cpp)
target_link_libraries(shardwright-gui PRIVATE shardwright_window)
target_compile_options(shardwright-gui PRIVATE -O0)
add_dependencies(shardwright-gui shardwright) # It runs the jobs.
if(TARGET shardwright_mpi)
  add_dependencies(shardwright-gui shardwright-worker) # Validate starts it.
endif()

set(bundled tiny-blow-up tiny-llama tiny-lora tiny-run)
list(TRANSFORM bundled PREPEND ${PROJECT_SOURCE_DIR}/examples/)
file(COPY ${bundled} DESTINATION ${PROJECT_BINARY_DIR}/examples)

include(GNUInstallDirs)
install(TARGETS shardwright-gui)
install(FILES shardwright.desktop DESTINATION ${CMAKE_INSTALL_DATADIR}/applications)
install(FILES shardwright.svg DESTINATION ${CMAKE_INSTALL_DATADIR}/icons/hicolor/scalable/apps)
install(DIRECTORY ${bundled} DESTINATION share/shardwright/examples)
