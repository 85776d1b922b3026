halp_test(solvers
  cache_test.cpp
  precision_test.cpp
  recipes_test.cpp
  state_test.cpp
  support.cpp
  textbook.cpp
  textbook_test.cpp)
