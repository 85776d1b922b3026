# halp_fuzz holds every fuzz target. Among the tests it only replays files. scripts/fuzz builds this
# folder on its own, with libFuzzer, the sanitizers and little more of halp than its parsers.
cmake_minimum_required(VERSION 3.22)
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  project(halp_fuzz LANGUAGES C CXX)
endif()
get_filename_component(root ../.. ABSOLUTE)
list(APPEND CMAKE_MODULE_PATH ${root}/cmake)
find_package(ZLIB REQUIRED)

file(GLOB targets CONFIGURE_DEPENDS *.cpp)
add_executable(halp_fuzz ${targets})
target_include_directories(halp_fuzz PRIVATE 
  ${root}/experiments/readers/src ${root}/experiments/sweep/src)
target_link_libraries(halp_fuzz PRIVATE ZLIB::ZLIB)
if(TARGET halp::experiments)
  target_link_libraries(halp_fuzz PRIVATE halp_sweep)
  target_compile_options(halp_fuzz PRIVATE -O0)
  return()
endif()

set(parsers
  emu/src/accumulate.cpp
  emu/src/choice.cpp
  emu/src/modifiers.cpp
  emu/src/names.cpp
  experiments/run/src/option_table.cpp
  experiments/run/src/option_values.cpp
  experiments/run/src/options.cpp
  experiments/sweep/src/grid.cpp
  experiments/sweep/src/options.cpp
  experiments/sweep/src/range_text.cpp
  experiments/sweep/src/spec.cpp
  numerics/src/layer_override.cpp
  support/src/available_memory.cpp
  support/src/shell.cpp
  support/src/text.cpp)
list(TRANSFORM parsers PREPEND ${root}/)
file(GLOB readers ${root}/experiments/readers/src/*.cpp ${root}/experiments/onnx/src/*.cpp
                  ${root}/nn/src/graph/*.cpp)
target_sources(halp_fuzz PRIVATE ${parsers} ${readers} standalone/names_only.cpp)

# A graph folds its constants on the CPU back end, which is linked without instrumentation.
set(HALP_TOP_LAYER nn CACHE STRING "")
set(HALP_CUDA OFF CACHE STRING "")
set(CMAKE_BUILD_TYPE None)
add_subdirectory(${root} halp EXCLUDE_FROM_ALL)
target_include_directories(halp_fuzz PRIVATE ${root}/nn/src)

find_package(fmt REQUIRED)
find_package(ICU REQUIRED COMPONENTS uc)
find_package(LibArchive REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OnnxProto REQUIRED)
find_package(Stemmer REQUIRED)
find_package(tomlplusplus 3.3 REQUIRED)
target_link_libraries(halp_fuzz PRIVATE halp::nn fmt::fmt ICU::uc LibArchive::LibArchive
  nlohmann_json::nlohmann_json OnnxProto::onnx_proto Stemmer::stemmer tomlplusplus::tomlplusplus)
file(GLOB headers ${root}/*/include ${root}/experiments/*/include)
target_include_directories(halp_fuzz PRIVATE ${headers})
set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
target_compile_features(halp_fuzz PRIVATE cxx_std_20)
target_compile_definitions(halp_fuzz PRIVATE HALP_LIBFUZZER _GLIBCXX_ASSERTIONS)
target_compile_options(halp_fuzz PRIVATE -O1 -gline-tables-only ${sanitizers})
target_link_options(halp_fuzz PRIVATE ${sanitizers})
