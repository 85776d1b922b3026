find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)

halp_layer(experiments
  src/data/batching.cpp
  src/data/byte_reader.cpp
  src/data/dataset.cpp
  src/data/idx.cpp
  src/data/mnist.cpp
  src/data/synthetic.cpp
  src/experiment.cpp
  src/train_config.cpp)
target_link_libraries(halp_experiments
  PUBLIC halp::analysis
  PRIVATE nlohmann_json::nlohmann_json ZLIB::ZLIB)
set_source_files_properties(src/experiment.cpp PROPERTIES
  COMPILE_DEFINITIONS "HALP_VERSION=\"${PROJECT_VERSION}\"")

add_executable(halp
  cli/command_line.cpp
  cli/format_text.cpp
  cli/formats.cpp
  cli/main.cpp
  cli/progress.cpp
  cli/reports.cpp
  cli/round.cpp
  cli/train.cpp
  cli/train_flags.cpp
  cli/train_header.cpp)
target_link_libraries(halp PRIVATE halp::experiments CLI11::CLI11)
# Nothing in the program itself is hot, and CLI11 takes long to optimise.
target_compile_options(halp PRIVATE $<$<CONFIG:Release>:-O1>)

if(HALP_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()
