// Element-wise functions that several layers use.
#pragma once

#include "halp/numerics/kernel.hpp"

namespace halp::kernels {

/// a + b.
const Kernel& add();
/// The sum of the rows: the gradient of a bias.
const Kernel& sum_rows();

}  // namespace halp::kernels
