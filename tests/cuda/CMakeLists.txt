# The CUDA back end without a GPU: its own sources, under the address sanitizer, on a stand-in.

# The back end loads cuBLAS by name, and finds this library already loaded under it.
add_library(cuda_stand_in SHARED stand_in/cublas.cpp stand_in/runtime.cpp)
set_target_properties(cuda_stand_in PROPERTIES OUTPUT_NAME cublas SOVERSION ${CUDAToolkit_VERSION_MAJOR})
target_include_directories(cuda_stand_in PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_options(cuda_stand_in PUBLIC -fsanitize=address,undefined)
halp_use_cuda_headers(cuda_stand_in)

# A program that links these objects takes neither the library's own nor the CUDA runtime.
get_property(host_sources GLOBAL PROPERTY halp_cuda_host_sources)
add_library(cuda_sanitized OBJECT ${host_sources} stand_in/launch.cpp stand_in/tensor_cores.cpp)
target_compile_options(cuda_sanitized PRIVATE
  -O1 -fsanitize=address,alignment,bounds -fno-sanitize-recover=all
  -fno-sanitize-address-use-after-scope -fno-strict-aliasing)
target_link_libraries(cuda_sanitized PUBLIC cuda_stand_in)
halp_use_cuda_headers(cuda_sanitized)
halp_precompile(cuda_sanitized halp/numerics/backend.hpp)

add_executable(halp_on_stand_in ${PROJECT_SOURCE_DIR}/experiments/cli/src/main.cpp)
target_link_libraries(halp_on_stand_in PRIVATE cuda_sanitized halp_cli)

add_executable(count_launches count_launches.cpp)
target_link_libraries(count_launches PRIVATE cuda_sanitized halp::experiments)
halp_use_cuda_headers(count_launches)

add_executable(test_cuda
  array_device_test.cpp backend_test.cpp low_float_test.cpp queue_test.cpp rounding_test.cpp)
target_link_libraries(test_cuda PRIVATE
  cuda_sanitized nn_workload halp::experiments GTest::gmock GTest::gtest_main)
target_compile_options(test_cuda PRIVATE -O1)
halp_use_cuda_headers(test_cuda)
gtest_discover_tests(test_cuda DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 PROPERTIES LABELS cuda)

# test_build.py reads this. Before 9.0, bf16 has only a fused multiply-add.
add_library(cuda_ptx OBJECT arithmetic.cu)
set_target_properties(cuda_ptx PROPERTIES CUDA_PTX_COMPILATION ON CUDA_ARCHITECTURES 90-virtual)
target_link_libraries(cuda_ptx PRIVATE halp::emu)
set(ptx ${PROJECT_BINARY_DIR}/bin/arithmetic.ptx)
add_custom_command(OUTPUT ${ptx} COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_OBJECTS:cuda_ptx> ${ptx}
                   DEPENDS cuda_ptx $<TARGET_OBJECTS:cuda_ptx>)
add_custom_target(cuda_ptx_copy ALL DEPENDS ${ptx})
