add_library(nn_workload OBJECT workload.cpp)
target_include_directories(nn_workload PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(nn_workload PUBLIC halp::solvers)

halp_test(nn
  allocations.cpp
  float_environment_test.cpp
  graph_specimens.cpp
  graph_test.cpp
  layer_test.cpp
  model_test.cpp
  probe.cpp)
halp_precompile(test_nn halp/nn/layer.hpp)
target_link_libraries(test_nn PRIVATE halp::analysis nn_workload)

# Hands tensors to test_pytorch.py.
add_executable(nn_dump dump.cpp)
target_link_libraries(nn_dump PRIVATE nn_workload)
