find_package(HDF5 REQUIRED COMPONENTS C)
find_package(nlohmann_json REQUIRED)

halp_layer(analysis
  src/causes.cpp
  src/curve.cpp
  src/diagnosis.cpp
  src/diagnosis_json.cpp
  src/diagnosis_text.cpp
  src/evidence.cpp
  src/hdf5.cpp
  src/live_file.cpp
  src/run_settings.cpp
  src/snapshot_writer.cpp
  src/trace.cpp
  src/trace_file.cpp
  src/trace_reader.cpp
  src/trace_rows.cpp
  src/trace_schema.cpp)
target_link_libraries(halp_analysis
  PUBLIC halp::solvers HDF5::HDF5
  PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

# The audit. Boost and Eigen are each in one source, and in no header.
find_package(Boost 1.74 REQUIRED CONFIG)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(Threads REQUIRED)
target_sources(halp_analysis PRIVATE
  src/audit.cpp
  src/exact/backend.cpp
  src/exact/products.cpp
  src/exact/work.cpp
  src/exact_objective.cpp
  src/optimum.cpp
  src/run_arithmetic.cpp)
target_link_libraries(halp_analysis PRIVATE
  $<BUILD_INTERFACE:Boost::headers> $<BUILD_INTERFACE:Eigen3::Eigen> Threads::Threads)
# Those two are slow to optimise, and the products that dominate an audit are elsewhere.
set_source_files_properties(src/exact/backend.cpp src/optimum.cpp PROPERTIES
  COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
