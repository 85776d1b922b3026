// The steps of a period, wholly in the working format. They solve A·x = q roughly, for ‖q‖ = 1.
#pragma once

#include "automatic/system.hpp"

namespace halp::automatic {

struct Steps {
  std::vector<Term> terms;  // Their sum is x.
  std::size_t count = 0;
  std::size_t batches = 0;  // That each step took.
};

/// Each step takes all the batches. It suits few examples, and the worst conditioning.
Steps conjugate_gradients(System& system, const Vector& q);

/// SVRG with momentum, whose steps each take a few batches.
class StochasticLoop {
 public:
  /// Nothing if the batches are too few or too noisy for that to beat conjugate_gradients().
  std::optional<Steps> run(System& system, const Vector& q);

  /// After a period that did harm: halves the steps.
  void back_off() { caution_ /= 2; }
  /// After one that did little good: doubles the periods, or in the end gives up.
  void lengthen() { passes_ = std::min<std::size_t>(2 * passes_, 1024); }

 private:
  double caution_ = 1;
  std::size_t passes_ = 1;
};

}  // namespace halp::automatic
