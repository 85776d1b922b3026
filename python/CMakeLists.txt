# The extension halp._core. The build leaves an importable package in <build>/python.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_cmake OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT nanobind_cmake)
  message(FATAL_ERROR "HALP_BUILD_PYTHON needs nanobind: ${Python_EXECUTABLE} -m pip install "
                      "nanobind, or choose another interpreter with -DPython_EXECUTABLE")
endif()
# pip puts nanobind in a new folder for each build. From a copy, a compiler cache knows it again.
get_filename_component(nanobind_root ${nanobind_cmake} DIRECTORY)
file(COPY ${nanobind_root}/ DESTINATION nanobind)
set(nanobind_DIR ${CMAKE_CURRENT_BINARY_DIR}/nanobind/cmake)
find_package(nanobind REQUIRED CONFIG)

nanobind_add_module(halp_core NB_STATIC NB_SUPPRESS_WARNINGS NOMINSIZE
  src/array.cpp
  src/blame.cpp
  src/device.cpp
  src/minimize.cpp
  src/module.cpp
  src/training.cpp)
target_link_libraries(halp_core PRIVATE halp_blame halp_sweep)
# The bindings are not hot, and nanobind's warnings are not ours to mend.
target_compile_options(halp_core PRIVATE $<$<CONFIG:Release>:-O1>)
target_compile_options(nanobind-static PRIVATE -w $<$<CONFIG:Release>:-O1>)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # Or other extensions in the process could bind to our copies of fmt's templates.
  target_link_options(halp_core PRIVATE LINKER:--exclude-libs,ALL)
endif()

set(package ${PROJECT_BINARY_DIR}/python/halp)
set_target_properties(halp_core PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
add_custom_command(TARGET halp_core POST_BUILD
  COMMAND ${Python_EXECUTABLE} -I ${CMAKE_CURRENT_SOURCE_DIR}/halp/_keywords.py ${package}
  BYPRODUCTS ${package}/_training.pyi VERBATIM)

if(SKBUILD)
  # Libraries from outside the system's folders, such as conda's or CUDA's, must be found again.
  set_target_properties(halp halp_core PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS halp_core LIBRARY DESTINATION halp COMPONENT halp_python)
  install(FILES ${package}/_training.pyi DESTINATION halp COMPONENT halp_python)
  install(TARGETS halp RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT halp_python)
else()
  file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/halp halp/*.*)
  file(MAKE_DIRECTORY ${package})
  foreach(file IN LISTS files)
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/halp/${file} ${package}/${file} SYMBOLIC)
  endforeach()
endif()
