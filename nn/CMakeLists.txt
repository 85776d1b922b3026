halp_layer(nn
  src/activation.cpp
  src/architectures.cpp
  src/batch_norm.cpp
  src/branches.cpp
  src/conv2d.cpp
  src/embedding.cpp
  src/frozen.cpp
  src/graph/composites.cpp
  src/graph/elementwise.cpp
  src/graph/executable.cpp
  src/graph/fusion.cpp
  src/graph/graph.cpp
  src/graph/layer.cpp
  src/graph/masks.cpp
  src/graph/moves.cpp
  src/graph/products.cpp
  src/graph/reverse.cpp
  src/graph/sums.cpp
  src/graph/windows.cpp
  src/kernels.cpp
  src/layer.cpp
  src/linear.cpp
  src/loss.cpp
  src/lstm.cpp
  src/model.cpp
  src/models.cpp
  src/packing.cpp
  src/parameters.cpp
  src/pooling.cpp
  src/resnet.cpp
  src/sparse.cpp
  src/transformer.cpp)
target_link_libraries(halp_nn PUBLIC halp::numerics)
# A graph is built once, so that code is not hot, and it takes long to optimise.
file(GLOB builders src/graph/*.cpp src/transformer.cpp)
list(FILTER builders EXCLUDE REGEX "executable")
set_source_files_properties(${builders} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
