find_package(benchmark REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(OPENBLAS REQUIRED IMPORTED_TARGET openblas)

add_executable(halp_bench accumulators.cpp gemm.cpp rounding.cpp)
target_link_libraries(halp_bench PRIVATE
  halp::numerics benchmark::benchmark_main PkgConfig::OPENBLAS)

# LowFloat's operators are compiled with the user's flags, so they are measured under several.
# Eigen 3.4.0 overlooks F16C under GCC, and the last build makes it use that.
set(low_float_flags_plain -O2)
set(low_float_flags_native -O2 -march=native)
set(low_float_flags_f16c -O2 -march=native -DHALP_EIGEN_WITH_F16C)
find_package(Eigen3 REQUIRED NO_MODULE)
add_custom_target(low_float_bench)
foreach(build plain native f16c)
  add_executable(low_float_${build} EXCLUDE_FROM_ALL low_float.cpp)
  target_compile_options(low_float_${build} PRIVATE ${low_float_flags_${build}})
  target_link_libraries(low_float_${build} PRIVATE halp::emu Eigen3::Eigen)
  add_dependencies(low_float_bench low_float_${build})
endforeach()
set_target_properties(low_float_native low_float_f16c PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
