# The CUDA back end, as part of halp::numerics.

set(halp_cuda_host_sources
  backend.cpp cublas.cpp gpu.cpp map.cpp memory.cpp move.cpp products.cpp signals.cpp transfer.cpp)
list(TRANSFORM halp_cuda_host_sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)

# Objects of their own, so that no other source is compiled differently with CUDA and without.
add_library(halp_cuda_objects OBJECT ${halp_cuda_host_sources} launch.cu)
halp_use_cuda_headers(halp_cuda_objects)
target_sources(halp_numerics PRIVATE $<TARGET_OBJECTS:halp_cuda_objects>)
# The static runtime finds the driver when it is first called, and cuBLAS is loaded by hand. So a
# program starts on a machine that has neither.
target_link_libraries(halp_numerics INTERFACE $<LINK_ONLY:CUDA::cudart_static>)
set_property(GLOBAL PROPERTY halp_cuda_host_sources ${halp_cuda_host_sources})
