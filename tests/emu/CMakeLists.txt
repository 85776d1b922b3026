halp_test(emu
  accumulate_test.cpp
  array_arithmetic_test.cpp
  array_test.cpp
  block_test.cpp
  float_environment_test.cpp
  format_test.cpp
  fresh_bits_test.cpp
  low_float_codes_test.cpp
  low_float_generic_test.cpp
  low_float_test.cpp
  oracle.cpp
  quantize_test.cpp
  rounding_test.cpp
  stochastic_test.cpp)
halp_precompile(test_emu halp/emu/array.hpp halp/emu/names.hpp)

# Eigen's solvers take as long to compile as most other tests together, so they are a program apart.
add_executable(test_eigen low_float_solvers_test.cpp)
target_compile_options(test_eigen PRIVATE -O1)
target_link_libraries(test_eigen PRIVATE halp::emu Eigen3::Eigen GTest::gtest_main)
gtest_discover_tests(test_eigen DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
foreach(format fp16 e4m3fn)
  add_library(eigen_solvers_${format} OBJECT eigen_solvers.cpp)
  target_compile_definitions(eigen_solvers_${format} PRIVATE HALP_TESTED_FORMAT=${format})
  target_compile_options(eigen_solvers_${format} PRIVATE -O0)
  target_link_libraries(eigen_solvers_${format} PRIVATE halp::emu Eigen3::Eigen)
  target_link_libraries(test_eigen PRIVATE eigen_solvers_${format})
endforeach()

# Inline functions that were compiled for other instructions must not meet in one program.
include(CheckCXXSourceRuns)
if(NOT CMAKE_CROSSCOMPILING)
  check_cxx_source_runs("int main() { return !__builtin_cpu_supports(\"avx2\"); }" HALP_RUNS_F16C)
endif()
if(HALP_RUNS_F16C) # Every processor that has AVX2 has F16C.
  add_executable(test_f16c low_float_f16c_test.cpp)
  target_compile_options(test_f16c PRIVATE -O1 -mf16c)
  target_link_libraries(test_f16c PRIVATE halp::emu GTest::gtest_main)
  gtest_discover_tests(test_f16c DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
endif()
