find_package(HDF5 REQUIRED COMPONENTS C)

halp_layer(analysis
  src/hdf5.cpp
  src/live_file.cpp
  src/snapshot_writer.cpp
  src/trace.cpp
  src/trace_file.cpp
  src/trace_reader.cpp
  src/trace_rows.cpp
  src/trace_schema.cpp)
target_link_libraries(halp_analysis PUBLIC halp::solvers HDF5::HDF5)
