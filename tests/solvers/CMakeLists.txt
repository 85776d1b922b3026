halp_test(solvers
  cache_test.cpp
  own_parts_test.cpp
  precision_test.cpp
  recipes_test.cpp
  state_test.cpp
  support.cpp
  textbook.cpp
  textbook_test.cpp
  train_test.cpp)
halp_precompile(test_solvers halp/solvers/train.hpp)
