# halp_fuzz holds every fuzz target. Among the tests it only replays files. scripts/fuzz builds this
# folder on its own, with libFuzzer, the sanitizers and no more of halp than its parsers.
cmake_minimum_required(VERSION 3.22)
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  project(halp_fuzz LANGUAGES C CXX)
endif()
get_filename_component(root ../.. ABSOLUTE)
list(APPEND CMAKE_MODULE_PATH ${root}/cmake)
find_package(ZLIB REQUIRED)

file(GLOB targets CONFIGURE_DEPENDS *.cpp)
add_executable(halp_fuzz ${targets})
target_include_directories(halp_fuzz PRIVATE ${root}/experiments ${root}/experiments/src)
target_link_libraries(halp_fuzz PRIVATE ZLIB::ZLIB)
if(TARGET halp::experiments)
  target_link_libraries(halp_fuzz PRIVATE halp_cli)
  target_compile_options(halp_fuzz PRIVATE -O0)
  return()
endif()

set(parsers
  emu/src/accumulate.cpp
  emu/src/choice.cpp
  emu/src/modifiers.cpp
  emu/src/names.cpp
  experiments/cli/command_line.cpp
  experiments/cli/precision_flags.cpp
  experiments/cli/train_flags.cpp
  experiments/src/available_memory.cpp
  experiments/src/data/byte_reader.cpp
  experiments/src/data/columns.cpp
  experiments/src/data/conll.cpp
  experiments/src/data/csv.cpp
  experiments/src/data/csv_layout.cpp
  experiments/src/data/csv_records.cpp
  experiments/src/data/file_examples.cpp
  experiments/src/data/idx.cpp
  experiments/src/data/libsvm.cpp
  experiments/src/data/npy.cpp
  experiments/src/data/npz.cpp
  experiments/src/data/number_text.cpp
  experiments/src/data/text_reader.cpp
  experiments/src/data/unpacker.cpp
  experiments/src/layer_requests.cpp
  experiments/sweep/grid.cpp
  experiments/sweep/options.cpp
  experiments/sweep/range_text.cpp
  experiments/sweep/spec.cpp)
list(TRANSFORM parsers PREPEND ${root}/)
target_sources(halp_fuzz PRIVATE ${parsers} standalone/names_only.cpp)

find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(ICU REQUIRED COMPONENTS uc)
find_package(LibArchive REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Stemmer REQUIRED)
find_package(tomlplusplus 3.3 REQUIRED)
target_link_libraries(halp_fuzz PRIVATE CLI11::CLI11 fmt::fmt ICU::uc LibArchive::LibArchive
  nlohmann_json::nlohmann_json Stemmer::stemmer tomlplusplus::tomlplusplus)
target_include_directories(halp_fuzz PRIVATE ${root}/experiments/cli)
foreach(layer emu numerics nn solvers analysis experiments)
  target_include_directories(halp_fuzz PRIVATE ${root}/${layer}/include)
endforeach()
set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
target_compile_features(halp_fuzz PRIVATE cxx_std_20)
target_compile_definitions(halp_fuzz PRIVATE HALP_LIBFUZZER _GLIBCXX_ASSERTIONS)
target_compile_options(halp_fuzz PRIVATE -O1 -gline-tables-only ${sanitizers})
target_link_options(halp_fuzz PRIVATE ${sanitizers})
