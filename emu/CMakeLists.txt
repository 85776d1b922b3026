find_package(fmt REQUIRED)
find_package(Threads REQUIRED)

halp_layer(emu
  src/accumulate.cpp
  src/array.cpp
  src/array_arithmetic.cpp
  src/array_sums.cpp
  src/block_array.cpp
  src/block_check.cpp
  src/choice.cpp
  src/float_environment.cpp
  src/fresh_bits.cpp
  src/modifiers.cpp
  src/names.cpp
  src/quantize_array.cpp
  src/simd.cpp)
target_link_libraries(halp_emu PUBLIC fmt::fmt PRIVATE Threads::Threads)
halp_use_highway(halp_emu
  src/arithmetic_kernels.cpp
  src/code_kernels.cpp
  src/hadamard_kernels.cpp
  src/maxima_kernels.cpp
  src/quantize_kernels.cpp
  src/round_kernels.cpp
  src/step_kernels.cpp)

# The order of a tally's sums is free, and saying so lets them vectorise. No runtime is linked.
set_source_files_properties(src/quantize_kernels.cpp PROPERTIES COMPILE_OPTIONS -fopenmp-simd)

# Interleaving the two vectors of each turn gains a tenth on stochastic rounding.
set_source_files_properties(src/round_kernels.cpp PROPERTIES COMPILE_OPTIONS
  "$<$<CXX_COMPILER_ID:GNU>:-fschedule-insns>")
