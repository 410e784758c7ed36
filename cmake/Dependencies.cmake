# `./run` installs these from Debian. Qt is optional: without it the library and the command line still build.

find_package(Threads REQUIRED)
find_package(fmt 9 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(CLI11 2.1 REQUIRED)
find_package(ZLIB REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(PkgConfig REQUIRED)
pkg_check_modules(deflate REQUIRED IMPORTED_TARGET libdeflate)
pkg_check_modules(zstd REQUIRED IMPORTED_TARGET libzstd)
pkg_check_modules(re2 REQUIRED IMPORTED_TARGET re2)

if(SHARDWRIGHT_GUI OR SHARDWRIGHT_TESTS)
  find_package(Qt6 6.4 QUIET COMPONENTS Widgets Test)
  if(NOT Qt6_FOUND)
    message(STATUS "Qt 6.4 was not found: shardwright-gui and the tests will not be built")
  endif()
endif()
