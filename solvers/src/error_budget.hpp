// Splits the error of a step's gradient estimate into sampling and rounding.
#pragma once

#include "halp/solvers/objective.hpp"
#include "host_tensor.hpp"

namespace halp {

/// What a step used, and what it made of it.
struct SampledStep {
  std::size_t batch = 0;
  HostTensors weights;   // Before the step, with the buffers.
  HostTensors anchor;    // Where a variance-reduced solver took its full gradient; else empty.
  HostTensors estimate;  // ĝ, with weight decay.
};

/// Repeats the step, and its like on every other batch, in fp64.
std::vector<GradientError> split_error(Objective& objective, const SampledStep& step);

}  // namespace halp
