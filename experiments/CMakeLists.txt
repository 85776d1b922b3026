find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
halp_layer(experiments ${sources})
target_link_libraries(halp_experiments
  PUBLIC halp::analysis
  PRIVATE halp::support $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> ZLIB::ZLIB)
target_compile_definitions(halp_experiments PRIVATE "HALP_VERSION=\"${PROJECT_VERSION}\"")

add_subdirectory(src/data)
add_subdirectory(src/selftest)
add_subdirectory(cli)
if(HALP_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()
