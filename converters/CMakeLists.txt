shardwright_sources(sources)

add_library(shardwright_converters STATIC ${sources})
add_library(Shardwright::Shardwright ALIAS shardwright_converters)
target_link_libraries(shardwright_converters
  PUBLIC shardwright_core
  PRIVATE OpenSSL::Crypto PkgConfig::re2 PkgConfig::zstd ZLIB::ZLIB)
include(${PROJECT_SOURCE_DIR}/cmake/Hdf5.cmake)
