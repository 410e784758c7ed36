add_subdirectory(launch)
add_subdirectory(cli)
if(TARGET shardwright_mpi)
  add_subdirectory(worker)
endif()
if(TARGET shardwright_views)
  add_subdirectory(gui)
endif()

# The example is opened from a copy, so that converting it beside itself leaves the checkout clean.
file(COPY ${PROJECT_SOURCE_DIR}/examples/tiny-llama DESTINATION ${PROJECT_BINARY_DIR}/examples)
