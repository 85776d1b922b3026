# The manual's C++ blocks as one program, which test_samples.py runs.

file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs/*.md)
list(PREPEND pages ${PROJECT_SOURCE_DIR}/README.md)
set(script ${CMAKE_CURRENT_SOURCE_DIR}/gather_samples.cmake)
set(source ${CMAKE_CURRENT_BINARY_DIR}/samples.cpp)
add_custom_command(
  OUTPUT ${source}
  COMMAND ${CMAKE_COMMAND} -Droot=${PROJECT_SOURCE_DIR} "-Dpages=${pages}" -Doutput=${source}
          -P ${script}
  DEPENDS ${script} ${pages}
  VERBATIM)

add_executable(doc_samples ${source})
target_link_libraries(doc_samples PRIVATE halp::experiments)
# A sample names a result to show how it is had, and need not use it.
target_compile_options(doc_samples PRIVATE -O0 -Wno-unused)
