# The CUDA back end, as part of halp::numerics.

set(halp_cuda_host_sources
  array_device.cpp
  backend.cpp cublas.cpp gpu.cpp map.cpp memory.cpp move.cpp needs.cpp products.cpp queue.cpp
  schedule.cpp scratch.cpp signals.cpp tensor_cores.cpp transfer.cpp)
list(TRANSFORM halp_cuda_host_sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)

# Objects of their own, so that no other source is compiled differently with CUDA and without.
add_library(halp_cuda_objects OBJECT ${halp_cuda_host_sources} launch.cu)
halp_use_cuda_headers(halp_cuda_objects)
# Hopper's 8-bit instructions are only in code for 9.0 alone, and Ada's in code for 8.9.
add_library(halp_cuda_cores OBJECT tensor_cores.cu)
halp_use_cuda_headers(halp_cuda_cores)
set(architectures ${CMAKE_CUDA_ARCHITECTURES})
list(TRANSFORM architectures REPLACE "^90$" "90a-real;90-virtual")
list(TRANSFORM architectures REPLACE "^90-real$" "90a-real")
list(TRANSFORM architectures REPLACE "^80-real$" "80-real;89-real")
set_target_properties(halp_cuda_cores PROPERTIES CUDA_ARCHITECTURES "${architectures}")
target_sources(halp_numerics PRIVATE
  $<TARGET_OBJECTS:halp_cuda_objects> $<TARGET_OBJECTS:halp_cuda_cores>)
# The static runtime finds the driver when it is first called, and cuBLAS is loaded by hand. So a
# program starts on a machine that has neither.
target_link_libraries(halp_numerics INTERFACE $<LINK_ONLY:CUDA::cudart_static>)
set_property(GLOBAL PROPERTY halp_cuda_host_sources ${halp_cuda_host_sources})
