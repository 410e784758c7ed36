shardwright_sources(sources)
list(FILTER sources EXCLUDE REGEX "/core/mpi/[^/]*$")

add_library(shardwright_core STATIC ${sources})
target_compile_features(shardwright_core PUBLIC cxx_std_20)
target_include_directories(shardwright_core
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
target_link_libraries(shardwright_core
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE OpenSSL::Crypto PkgConfig::isal PkgConfig::re2 ZLIB::ZLIB ${CMAKE_DL_LIBS})

include(GNUInstallDirs)
target_compile_definitions(shardwright_core PRIVATE SHARDWRIGHT_LIBRARY_FOLDER="${CMAKE_INSTALL_LIBDIR}")

# Without trapping math, the compiler may compute both sides of a choice, which is what lets it vectorise the casts.
file(GLOB kernels engine/cpu_*.cpp)
set_source_files_properties(tensor/cast.cpp ${kernels} PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
shardwright_units(shardwright_core)

if(SHARDWRIGHT_MPI AND MPI_CXX_FOUND)
  add_subdirectory(mpi)
endif()
