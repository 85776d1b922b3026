find_package(fmt REQUIRED)

halp_layer(emu
  src/accumulate.cpp
  src/array.cpp
  src/block_array.cpp
  src/block_check.cpp
  src/choice.cpp
  src/code_kernels.cpp
  src/maxima_kernels.cpp
  src/modifiers.cpp
  src/names.cpp
  src/round_kernels.cpp
  src/simd.cpp
  src/step_kernels.cpp)
target_link_libraries(halp_emu PUBLIC fmt::fmt)
halp_use_highway(halp_emu)

# Interleaving the two vectors of each turn gains a tenth on stochastic rounding.
set_source_files_properties(src/round_kernels.cpp PROPERTIES COMPILE_OPTIONS
  "$<$<CXX_COMPILER_ID:GNU>:-fschedule-insns>")
