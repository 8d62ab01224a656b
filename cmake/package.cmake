# Installs the library with its headers, for find_package(kiln) and pkg-config. The installed tree may be moved.
include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/kiln)

install(TARGETS kiln kiln_archive EXPORT kiln-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/kiln TYPE INCLUDE)
install(EXPORT kiln-targets NAMESPACE kiln:: DESTINATION ${package_dir})
write_basic_package_version_file(kiln-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/kiln-config.cmake ${PROJECT_BINARY_DIR}/kiln-config-version.cmake DESTINATION ${package_dir})

file(RELATIVE_PATH headers_from_libdir ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
get_target_property(static_needs kiln_archive INTERFACE_LINK_LIBRARIES)
list(JOIN static_needs " -l" static_needs)
configure_file(cmake/kiln.pc.in kiln.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/kiln.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
