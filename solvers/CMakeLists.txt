halp_layer(solvers
  src/bit_centered.cpp
  src/center_cache.cpp
  src/descent.cpp
  src/error_budget.cpp
  src/fixed_point.cpp
  src/host_tensor.cpp
  src/loss_scaler.cpp
  src/monitor.cpp
  src/objective.cpp
  src/options.cpp
  src/sgd.cpp
  src/state.cpp
  src/statistics.cpp
  src/store_watch.cpp
  src/svrg.cpp
  src/train.cpp)
target_link_libraries(halp_solvers PUBLIC halp::nn)
