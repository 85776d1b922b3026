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
  src/snapshot_writer.cpp
  src/trace.cpp
  src/trace_file.cpp
  src/trace_reader.cpp
  src/trace_rows.cpp
  src/trace_schema.cpp)
target_link_libraries(halp_analysis
  PUBLIC halp::solvers HDF5::HDF5
  PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
