include(CMakePackageConfigHelpers)

install(TARGETS wavetune EXPORT wavetune)
install(TARGETS wavetune_cli)
install(DIRECTORY include/wavetune TYPE INCLUDE)

# The library's own dependencies are private, so the exported targets are the whole package.
set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/wavetune")
install(EXPORT wavetune NAMESPACE wavetune:: FILE wavetune-config.cmake DESTINATION "${package_folder}")
write_basic_package_version_file(wavetune-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES "${PROJECT_BINARY_DIR}/wavetune-config-version.cmake" DESTINATION "${package_folder}")
