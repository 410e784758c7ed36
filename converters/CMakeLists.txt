shardwright_sources(sources)
shardwright_embed(model/layout/*.json)
shardwright_embed(model/*.json)
shardwright_embed_folder(model/families)

add_library(shardwright_converters STATIC ${sources})
add_library(Shardwright::Shardwright ALIAS shardwright_converters)
target_include_directories(shardwright_converters PRIVATE ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(shardwright_converters
  PUBLIC shardwright_core
  PRIVATE OpenSSL::Crypto PkgConfig::blosc PkgConfig::isal PkgConfig::re2 PkgConfig::yaml PkgConfig::zstd ZLIB::ZLIB)
include(${PROJECT_SOURCE_DIR}/cmake/Hdf5.cmake)
shardwright_units(shardwright_converters)
