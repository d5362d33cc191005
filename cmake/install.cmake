# In a wheel the prefix is the package's own folder, so the package holds the tool, the library, the
# headers and the CMake files.
include(CMakePackageConfigHelpers)

if(SKBUILD AND NOT WIN32 AND NOT APPLE)
  # A wheel cannot hold a link, so a line for the linker stands in for it.
  set(link NAMELINK_SKIP)
  file(GENERATE OUTPUT generated/libpumice.so CONTENT "INPUT($<TARGET_SONAME_FILE_NAME:pumice>)\n")
  install(FILES ${PROJECT_BINARY_DIR}/generated/libpumice.so DESTINATION lib)
endif()
install(TARGETS ${libraries} EXPORT pumice RUNTIME DESTINATION bin ARCHIVE DESTINATION lib LIBRARY DESTINATION lib ${link})
install(TARGETS pumice_cli RUNTIME DESTINATION bin)
install(DIRECTORY include/pumice DESTINATION include)
install(EXPORT pumice NAMESPACE pumice:: FILE pumice-config.cmake DESTINATION lib/cmake/pumice)
write_basic_package_version_file(pumice-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/pumice-config-version.cmake DESTINATION lib/cmake/pumice)

list(APPEND licences pumice ${PROJECT_SOURCE_DIR}/LICENSE ${PUMICE_RUNTIME_LICENCES})
set(folder share/licenses/pumice)
if(SKBUILD)
  set(folder ${SKBUILD_METADATA_DIR}/licenses)
endif()
while(licences)
  list(POP_FRONT licences name file)
  install(FILES ${file} DESTINATION ${folder} RENAME ${name}.txt)
endwhile()
