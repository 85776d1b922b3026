# What `cmake --install` gives: the component halp_program, and the component halp_development with
# the layers in `halp_layers` and the package that find_package(halp) reads.

include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/halp)

# Sets `result` to the packages whose targets a user of `target` must have. They are read from what
# it links, so that the list cannot fall behind, and holds CUDA only in a build with CUDA.
function(halp_packages_of target result)
  get_target_property(libraries ${target} INTERFACE_LINK_LIBRARIES)
  list(FILTER libraries EXCLUDE REGEX "BUILD_INTERFACE:|halp::")
  string(REGEX MATCHALL "[A-Za-z0-9_]+::" packages "${libraries}")
  list(TRANSFORM packages REPLACE "::" "")
  list(TRANSFORM packages REPLACE "^CUDA$" CUDAToolkit)
  list(REMOVE_DUPLICATES packages)
  set(${result} ${packages} PARENT_SCOPE)
endfunction()

# Each layer is exported by itself, so that a project loads no more than it asks for.
set(halp_packages_by_layer "")
foreach(layer IN LISTS halp_layers)
  install(TARGETS halp_${layer} EXPORT halp-${layer} ARCHIVE COMPONENT halp_development
          INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  file(GLOB headers ${layer}/include/halp ${layer}/*/include/halp)
  install(DIRECTORY ${headers} TYPE INCLUDE COMPONENT halp_development)
  install(EXPORT halp-${layer} NAMESPACE halp:: DESTINATION ${package_folder}
          FILE ${layer}-targets.cmake COMPONENT halp_development)
  halp_packages_of(halp_${layer} packages)
  string(APPEND halp_packages_by_layer "set(_halp_${layer}_packages \"${packages}\")\n")
endforeach()

configure_file(cmake/halp-config.cmake.in package/halp-config.cmake @ONLY)
write_basic_package_version_file(package/halp-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/package/halp-config.cmake
              ${PROJECT_BINARY_DIR}/package/halp-config-version.cmake
              cmake/FindOnnxProto.cmake cmake/FindStemmer.cmake
        DESTINATION ${package_folder} COMPONENT halp_development)
install(FILES LICENSE TYPE DOC COMPONENT halp_development)

if(TARGET halp)
  install(TARGETS halp RUNTIME COMPONENT halp_program)
endif()
