// How a run or a trial went, and whether one did better than another over the same steps.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <vector>

namespace halp::blaming {

struct History {
  /// The mean loss over the last quarter of the first `steps`. Infinite if it diverged in those.
  double loss(std::size_t steps) const;
  /// The mean loss of the first steps, or infinity if it took none.
  double first_loss() const;
  /// The share of the first loss that is gone by then. It is negative if the loss rose.
  double fall(std::size_t steps) const;
  /// The last gradient norm that was known after so many steps.
  std::optional<double> gradient_norm(std::size_t steps) const;

  std::size_t first_steps = 1;  // Enough for 16 examples, as one example's loss can be anything.
  std::vector<double> losses{};
  std::map<std::size_t, double> gradient_norms{};  // By the steps taken. None is zero.
  bool diverged = false;
};

/// How much better `after` did than `before`. Both see the same batches in the same order, so
/// sampling adds little to the difference. The loss decides, unless it shows nothing either way.
struct Gain {
  Gain(const History& before, const History& after, std::size_t steps);

  /// How much of `whole`, which starts from the same run, this achieves.
  double share_of(const Gain& whole) const;
  /// The measure that decided, before and after.
  double from() const { return by_gradient ? gradient_before : loss_before; }
  double to() const { return by_gradient ? gradient_after : loss_after; }

  double loss_before;
  double loss_after;
  double gradient_before = 1;  // Both are 1 unless both are known.
  double gradient_after = 1;
  double ceiling = 0;  // Any greater loss counts as this much.
  double loss_gained = 0;
  bool clear = false;   // Whether the gain is large enough to report.
  bool slight = false;  // Whether it is still small enough to be luck in a chaotic run.
  bool by_gradient = false;
};

}  // namespace halp::blaming
