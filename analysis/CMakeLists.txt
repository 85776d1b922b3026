find_package(HDF5 REQUIRED COMPONENTS C)
find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
halp_layer(analysis ${sources})
target_link_libraries(halp_analysis
  PUBLIC halp::solvers HDF5::HDF5
  PRIVATE halp::support $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> ZLIB::ZLIB)

# The audit. Boost and Eigen are each in one source, and in no header.
find_package(Boost 1.74 REQUIRED CONFIG)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(Threads REQUIRED)
target_link_libraries(halp_analysis PRIVATE
  $<BUILD_INTERFACE:Boost::headers> $<BUILD_INTERFACE:Eigen3::Eigen> Threads::Threads)
# Those two are slow to optimise, and the products that dominate an audit are elsewhere.
set_source_files_properties(src/exact/backend.cpp src/optimum.cpp PROPERTIES
  COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
# Unoptimised and after a precompiled header, GCC 12 cannot compile Eigen 5's prefetch.
set_source_files_properties(src/optimum.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
