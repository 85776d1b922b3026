#include "kernels.hpp"

namespace halp::kernels {

const Kernel& add() {
  return Kernel::once([](auto a, auto b) { return a + b; });
}

const Kernel& sum_rows() {
  return Kernel::once([](auto x) { return column_sums(x); });
}

}  // namespace halp::kernels
