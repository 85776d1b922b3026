// Counting the multiply-adds of a pass.
#pragma once

#include "automatic/context.hpp"

namespace halp::automatic {

/// Those of one batch's products, sparse ones included, forward and back.
struct BatchCost {
  double wide;
  double delta;
};

/// For each training batch. They are found by a dry run, which touches no number.
std::vector<BatchCost> count_multiply_adds(const Context& context);

}  // namespace halp::automatic
