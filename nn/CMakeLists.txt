halp_layer(nn
  src/layer.cpp
  src/linear.cpp
  src/loss.cpp
  src/model.cpp
  src/models.cpp
  src/parameters.cpp)
target_link_libraries(halp_nn PUBLIC halp::numerics)
