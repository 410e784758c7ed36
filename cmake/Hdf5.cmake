# Gives shardwright_converters the serial libhdf5, if there is one. Without it, converters/formats/hdf5/library/ is left
# out, and opening or writing HDF5 says so. Include this after the target is made, in its folder.

option(SHARDWRIGHT_HDF5 "Read and write HDF5 files, if libhdf5 is found" ON)

block()
  set(folder ${PROJECT_SOURCE_DIR}/converters/formats/hdf5)
  file(GLOB library_sources CONFIGURE_DEPENDS ${folder}/library/*.cpp)
  target_link_libraries(shardwright_converters PRIVATE PkgConfig::deflate)

  # Other series have another interface for file drivers and object addresses.
  if(SHARDWRIGHT_HDF5)
    pkg_check_modules(hdf5 QUIET hdf5>=1.10.5 hdf5<1.11)
  endif()

  if(SHARDWRIGHT_HDF5 AND hdf5_FOUND)
    # The shared library brings curl, GnuTLS, Kerberos and LDAP, which add 5 ms to every start.
    find_library(HDF5_ARCHIVE libhdf5.a HINTS ${hdf5_LIBRARY_DIRS})
    find_library(HDF5_SZIP NAMES sz)
    if(HDF5_ARCHIVE AND HDF5_SZIP)
      target_link_libraries(shardwright_converters PRIVATE ${HDF5_ARCHIVE} ${HDF5_SZIP} ZLIB::ZLIB ${CMAKE_DL_LIBS})
    else()
      target_link_libraries(shardwright_converters PRIVATE ${hdf5_LINK_LIBRARIES})
    endif()
    target_include_directories(shardwright_converters SYSTEM PRIVATE ${hdf5_INCLUDE_DIRS})
    target_compile_definitions(shardwright_converters PRIVATE SHARDWRIGHT_HAS_HDF5)
  else()
    message(STATUS "libhdf5 1.10 was not found or not wanted: HDF5 will not be read or written")
    set_source_files_properties(${library_sources} PROPERTIES HEADER_FILE_ONLY ON)
  endif()
endblock()
