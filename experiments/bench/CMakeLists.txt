find_package(benchmark REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(OPENBLAS REQUIRED IMPORTED_TARGET openblas)

add_executable(halp_bench accumulators.cpp gemm.cpp rounding.cpp)
target_link_libraries(halp_bench PRIVATE
  halp::numerics benchmark::benchmark_main PkgConfig::OPENBLAS)
