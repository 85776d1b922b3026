find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)

halp_layer(experiments
  src/available_memory.cpp
  src/checkpoint.cpp
  src/checkpoint_folder.cpp
  src/durable_file.cpp
  src/experiment.cpp
  src/layer_requests.cpp
  src/resnet_checkpoints.cpp
  src/resolve_precision.cpp
  src/same_run.cpp
  src/train_config.cpp)
target_link_libraries(halp_experiments
  PUBLIC halp::analysis
  PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> ZLIB::ZLIB)
target_compile_definitions(halp_experiments PRIVATE "HALP_VERSION=\"${PROJECT_VERSION}\"")

add_subdirectory(src/data)
add_subdirectory(src/selftest)
add_subdirectory(cli)
if(HALP_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()
