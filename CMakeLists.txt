cmake_minimum_required(VERSION 3.22)
project(halp VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "Exact low-precision arithmetic and bit-centred training")

option(HALP_BUILD_TESTS "Build the tests" OFF)
option(HALP_BUILD_BENCHMARKS "Build the benchmarks" OFF)
option(HALP_BUILD_PYTHON "Build the Python package, in python/ of the build folder" OFF)
option(HALP_SANITIZE "Build with the address and undefined-behaviour sanitizers" OFF)
option(HALP_WARNINGS_AS_ERRORS "Fail on any compiler warning" OFF)
set(HALP_TOP_LAYER experiments CACHE STRING "Build only this layer and those that it uses")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(GNUInstallDirs)
include(HalpTargets)

# Each layer may use only those before it.
set(halp_layers emu numerics nn solvers analysis experiments)
halp_keep_layers_up_to("${HALP_TOP_LAYER}")
include(HalpCuda)
foreach(layer IN LISTS halp_layers)
  add_subdirectory(${layer})
endforeach()
if(analysis IN_LIST halp_layers)
  add_subdirectory(support)
endif()
include(HalpInstall)

# The extension is a leaf, like the program, and may use every layer.
if(HALP_BUILD_PYTHON)
  add_subdirectory(python)
endif()

if(HALP_BUILD_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
