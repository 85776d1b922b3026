halp_test(numerics backend_test.cpp)
