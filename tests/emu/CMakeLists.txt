halp_test(emu
  accumulate_test.cpp
  array_test.cpp
  format_test.cpp
  low_float_test.cpp
  oracle.cpp
  rounding_test.cpp
  stochastic_test.cpp)
