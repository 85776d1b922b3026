#include "kernels.hpp"

namespace halp::kernels {

const Kernel& add() {
  static const Kernel kernel([](auto a, auto b) { return a + b; });
  return kernel;
}

const Kernel& sum_rows() {
  static const Kernel kernel([](auto x) { return column_sums(x); });
  return kernel;
}

}  // namespace halp::kernels
