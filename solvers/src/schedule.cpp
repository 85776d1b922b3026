#include "halp/solvers/schedule.hpp"

#include <numbers>

#include "halp/numerics/permutation.hpp"

namespace halp {
namespace {

/// For x from 0 to π/2, by Taylor's series, as the C library's last bit depends on the machine. The
/// first term that is left out is below 2^-59.
double sine(double x) {
  double series = 1;
  for (int n = 20; n > 0; n -= 2) series = 1 - series * (x * x) / (n * (n + 1));
  return x * series;
}

}  // namespace

// No step has α = 0, as a bit-centred solver divides by it.
double Schedule::learning_rate(std::size_t step) const {
  const double rate = learning_rate_at(options_, step / batches_);
  const auto t = static_cast<double>(step);
  const auto warmup = static_cast<double>(options_.warmup_steps);
  if (t < warmup) return rate * ((t + 1) / warmup);
  if (options_.lr_schedule == LrSchedule::constant) return rate;
  const std::size_t epochs = options_.cosine_epochs > 0 ? options_.cosine_epochs : options_.epochs;
  const double end = static_cast<double>(epochs) * static_cast<double>(batches_);
  // With s for the share of the way, (1 + cos πs)/2 = sin²(π(1 - s)/2), which does not cancel.
  const double root = sine(std::numbers::pi / 2 * ((end - t) / (end - warmup)));
  return rate * (root * root);
}

std::size_t Schedule::batch_at(std::size_t step) const {
  if (!options_.shuffle) return step % batches();
  const std::size_t epoch = step / batches();
  if (order_epoch_ != epoch) order_ = random_permutation(batches(), random(Use::order, epoch));
  order_epoch_ = epoch;
  return order_[step % batches()];
}

}  // namespace halp
