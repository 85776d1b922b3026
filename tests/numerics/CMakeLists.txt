halp_test(numerics
  accumulator_test.cpp
  backend_test.cpp
  block_test.cpp
  bytes_test.cpp
  caller_state_test.cpp
  centered_test.cpp
  engine_test.cpp
  integer_product_test.cpp
  math_test.cpp
  product_test.cpp
  program_test.cpp
  reference_test.cpp)

halp_precompile(test_numerics halp/numerics/engine.hpp)

find_package(ZLIB REQUIRED)
target_link_libraries(test_numerics PRIVATE ZLIB::ZLIB)
# A product starts from zero, so the measurements of tensor cores go to their kernel itself.
target_include_directories(test_numerics PRIVATE ${PROJECT_SOURCE_DIR}/numerics/src)

# Inlined arithmetic is fused only from -O2, which a user's program has.
target_sources(test_numerics PRIVATE recorded_bits_test.cpp)
set_source_files_properties(recorded_bits_test.cpp PROPERTIES
  COMPILE_OPTIONS $<$<CONFIG:Release>:-O3> SKIP_PRECOMPILE_HEADERS ON)
