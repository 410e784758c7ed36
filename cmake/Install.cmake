# What `cmake --install` and CPack put where. The window and the CUDA module add their own files.
# The components are `cli`, `library`, and `bundled`, which only the tarball has.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

add_custom_target(installed)
foreach(target shardwright shardwright-gui shardwright-worker shardwright_cuda shardwright_mpi)
  if(TARGET ${target})
    add_dependencies(installed ${target})
  endif()
endforeach()

# The command line

# An RPATH, unlike a RUNPATH, also finds what the bundled libraries need. Linking with it from the start keeps CMake
# from reserving its room with empty entries, each of which would mean the working folder.
set(bundled_folder ${CMAKE_INSTALL_LIBDIR}/shardwright)
set_target_properties(shardwright PROPERTIES
  INSTALL_RPATH $ORIGIN/../${bundled_folder} INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)
target_link_options(shardwright PRIVATE LINKER:--disable-new-dtags)
install(TARGETS shardwright COMPONENT cli)
if(TARGET shardwright-worker)
  install(TARGETS shardwright-worker)
endif()

install(CODE "execute_process(COMMAND \"${PROJECT_SOURCE_DIR}/packaging/man_page.sh\" \"$<TARGET_FILE:shardwright>\"
  OUTPUT_FILE \"${PROJECT_BINARY_DIR}/shardwright.1\" COMMAND_ERROR_IS_FATAL ANY)" COMPONENT cli)
install(FILES ${PROJECT_BINARY_DIR}/shardwright.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 COMPONENT cli)
install(FILES packaging/completion.bash RENAME shardwright
  DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions COMPONENT cli)
set(manual_folder ${CMAKE_INSTALL_DATADIR}/doc/shardwright)
install(FILES CHANGELOG.md LICENSE README.md DESTINATION ${manual_folder} COMPONENT cli)
install(DIRECTORY docs DESTINATION ${manual_folder} COMPONENT cli)

install(CODE "set(program \"$<TARGET_FILE:shardwright>\")
  set(library_folder \"${bundled_folder}\")
  set(licence_folder \"${manual_folder}/bundled\")
  include(\"${PROJECT_SOURCE_DIR}/packaging/BundleLibraries.cmake\")" COMPONENT bundled EXCLUDE_FROM_ALL)

# The library

set(libraries shardwright_core shardwright_converters)
set_target_properties(shardwright_core PROPERTIES EXPORT_NAME Core)
set_target_properties(shardwright_converters PROPERTIES EXPORT_NAME Shardwright)
install(TARGETS ${libraries} EXPORT Shardwright COMPONENT library
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/shardwright)
install(DIRECTORY core converters DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/shardwright COMPONENT library
  FILES_MATCHING PATTERN *.h PATTERN rules EXCLUDE PATTERN families EXCLUDE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Shardwright)
install(EXPORT Shardwright NAMESPACE Shardwright:: FILE ShardwrightTargets.cmake DESTINATION ${package_folder}
  COMPONENT library)
if(TARGET shardwright_mpi)
  set_target_properties(shardwright_mpi PROPERTIES EXPORT_NAME Mpi)
  install(TARGETS shardwright_mpi EXPORT ShardwrightMpi COMPONENT library)
  install(EXPORT ShardwrightMpi NAMESPACE Shardwright:: DESTINATION ${package_folder} COMPONENT library)
endif()
write_basic_package_version_file(ShardwrightConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES packaging/ShardwrightConfig.cmake cmake/Libraries.cmake
  ${PROJECT_BINARY_DIR}/ShardwrightConfigVersion.cmake DESTINATION ${package_folder} COMPONENT library)

# The packages

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_NAME shardwright)
set(CPACK_PACKAGE_CONTACT "The Shardwright maintainers")
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_PROJECT_CONFIG_FILE ${PROJECT_SOURCE_DIR}/packaging/Packages.cmake)
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_SHARDWRIGHT_BUILD ${PROJECT_BINARY_DIR})
set(CPACK_SHARDWRIGHT_PROCESSOR ${CMAKE_SYSTEM_PROCESSOR})
include(CPack)
