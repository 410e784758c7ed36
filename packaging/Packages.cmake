# CPack runs this once for each kind of package.

if(CPACK_GENERATOR STREQUAL "DEB")
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION science)
  set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "A desktop app, a command line and a C++ library for the checkpoints of
PyTorch, Hugging Face, Megatron, NeMo, DeepSpeed and Orbax.")
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "qt6-qpa-plugins, fonts-dejavu-core, openmpi-bin")
  # For linking the library.
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libblosc-dev, libdeflate-dev, libfmt-dev, libhdf5-dev, libisal-dev, libopenmpi-dev, \
libre2-dev, libssl-dev, libyaml-cpp-dev, libzstd-dev, nlohmann-json3-dev, pkg-config, zlib1g-dev")
else()
  set(CPACK_PACKAGE_FILE_NAME shardwright-cli-${CPACK_PACKAGE_VERSION}-linux-${CPACK_SHARDWRIGHT_PROCESSOR})
  set(CPACK_INSTALL_CMAKE_PROJECTS
    ${CPACK_SHARDWRIGHT_BUILD} Shardwright cli / ${CPACK_SHARDWRIGHT_BUILD} Shardwright bundled /)
endif()
