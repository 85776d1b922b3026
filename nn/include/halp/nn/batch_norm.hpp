/// \file
/// Batch normalisation.
#pragma once

#include "halp/nn/layer.hpp"

namespace halp {

/// y = γ·(x - mean) / √(variance + 1e-5) + β for each channel, the last dimension.
///
/// Training uses the batch's statistics, and each step moves the running ones a tenth of the way to
/// them, the variance unbiased. Evaluation uses the running ones.
class BatchNorm final : public Layer {
 public:
  /// Adds `name.weight` (γ) and `name.bias` (β), and the buffers `name.running_mean` and
  /// `name.running_var`. γ starts at 1, or with `uniform_weight` is drawn from (0, 1).
  BatchNorm(const std::string& name, Parameters& parameters, std::size_t channels,
            bool uniform_weight = false);

 private:
  Value output(Pass& pass, const Value& x) override;
  Value input_gradient(Pass& pass, const Value& dy) override;

  Slot weight_;
  Slot bias_;
  Slot running_mean_;
  Slot running_variance_;
  Value x_;
  Value mean_;
  Value inverse_deviation_;
};

}  // namespace halp
