halp_test(numerics
  backend_test.cpp
  centered_test.cpp
  engine_test.cpp
  math_test.cpp
  program_test.cpp
  reference_test.cpp)
