find_package(Threads REQUIRED)

halp_layer(numerics
  src/array_device.cpp
  src/backend.cpp
  src/centered.cpp
  src/convolution.cpp
  src/cpu/array_device.cpp
  src/cpu/backend.cpp
  src/cpu/blocks.cpp
  src/cpu/convolve.cpp
  src/cpu/dot_instructions.cpp
  src/cpu/emulate.cpp
  src/cpu/integer_factors.cpp
  src/cpu/map.cpp
  src/cpu/memory.cpp
  src/cpu/multiplier.cpp
  src/cpu/store.cpp
  src/cpu/sum_grid.cpp
  src/cpu/thread_pool.cpp
  src/cpu/unpacker.cpp
  src/engine.cpp
  src/engine_blocks.cpp
  src/engine_moves.cpp
  src/engine_products.cpp
  src/expr.cpp
  src/kernel.cpp
  src/layer_override.cpp
  src/pending_scalars.cpp
  src/map_plan.cpp
  src/pass.cpp
  src/pass_map.cpp
  src/pass_moves.cpp
  src/pass_products.cpp
  src/precision.cpp
  src/program.cpp
  src/tensor.cpp)
target_link_libraries(halp_numerics PUBLIC halp::emu PRIVATE Threads::Threads)
halp_use_highway(halp_numerics
  src/cpu/bytes.cpp
  src/cpu/core_kernels.cpp
  src/cpu/gemm.cpp
  src/cpu/map_kernels.cpp
  src/cpu/move.cpp
  src/cpu/pixel_kernels.cpp
  src/cpu/small_convolve.cpp
  src/cpu/sum_kernels.cpp)

if(HALP_HAS_CUDA)
  add_subdirectory(src/cuda)
else()
  target_sources(halp_numerics PRIVATE src/cuda_absent.cpp)
endif()

# These kernels change the processor's rounding mode.
set_source_files_properties(src/cpu/sum_kernels.cpp PROPERTIES COMPILE_OPTIONS -frounding-math)
if(HALP_SANITIZE)
  # Instrumented, they would take minutes to optimise for each instruction set.
  set_property(SOURCE src/cpu/sum_kernels.cpp APPEND PROPERTY COMPILE_OPTIONS -O0)
endif()
