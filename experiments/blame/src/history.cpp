#include "history.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

namespace halp::blaming {
namespace {

double mean(std::span<const double> values) {
  const double sum = std::accumulate(values.begin(), values.end(), 0.0);
  return values.empty() || std::isnan(sum) ? HUGE_VAL : sum / static_cast<double>(values.size());
}

std::span<const double> last_quarter(std::span<const double> losses, std::size_t steps) {
  const auto taken = losses.first(std::min(steps, losses.size()));
  return taken.last((taken.size() + 3) / 4);
}

/// Whether the last quarter has as many steps in a row as made the first loss, with a mean this
/// low.
bool returns_to(const History& history, std::size_t steps, double level) {
  const auto tail = last_quarter(history.losses, steps);
  for (std::size_t i = 0; i + history.first_steps <= tail.size(); i += history.first_steps) {
    if (mean(tail.subspan(i, history.first_steps)) <= level) return true;
  }
  return false;
}

/// Whether `to` is under `from` by this factor, and by a quarter of all the digits that it gained.
bool gains_digits(double first, double from, double to, double factor) {
  return from > factor * to && std::log(from / to) >= std::log(first / to) / 4;
}

/// A gain must be a tenth of what is left, or of what was gained at all. The floor of 2% of the
/// first loss keeps the scatter of a loss near zero from counting.
bool lowers_loss(double first, double from, double to) {
  return from - to > std::max(0.02 * first, 0.1 * std::min(to, first - to)) ||
         (from > 1e-24 * first && gains_digits(first, from, to, 4));
}

}  // namespace

double History::loss(std::size_t steps) const {
  if (diverged && losses.size() <= steps) return HUGE_VAL;
  return mean(last_quarter(losses, steps));
}

double History::first_loss() const {
  return mean(std::span(losses).first(std::min(first_steps, losses.size())));
}

double History::fall(std::size_t steps) const {
  const double share = 1 - loss(steps) / first_loss();
  return std::isnan(share) ? -HUGE_VAL : share;
}

std::optional<double> History::gradient_norm(std::size_t steps) const {
  const auto next = gradient_norms.upper_bound(steps);
  if (next == gradient_norms.begin()) return std::nullopt;
  return std::prev(next)->second;
}

Gain::Gain(const History& before, const History& after, std::size_t steps)
    : loss_before(before.loss(steps)), loss_after(after.loss(steps)) {
  const double first = std::min(before.first_loss(), after.first_loss());
  if (!std::isfinite(first)) return;
  // One blow-up is no better than another, however much smaller.
  ceiling = 1.25 * first;
  // But from trained weights the first batches may just be easy ones, with half the usual loss.
  if (loss_after > first && loss_before > 2 * loss_after && returns_to(after, steps, ceiling)) {
    ceiling = 2 * loss_after;
  }
  const double from = std::min(loss_before, ceiling);
  const double to = std::min(loss_after, ceiling);
  loss_gained = from - to;
  clear = lowers_loss(first, from, to);
  slight = clear && loss_gained < (first - to) / 4;
  if (!before.gradient_norm(steps) || !after.gradient_norm(steps)) return;

  // With different periods, the later of the last two measurements would have an unfair lead.
  const auto last_measured = [steps](const History& history) {
    return std::prev(history.gradient_norms.upper_bound(steps))->first;
  };
  const std::size_t both = std::min(last_measured(before), last_measured(after));
  if (!before.gradient_norm(both) || !after.gradient_norm(both)) return;
  gradient_before = before.gradient_norm(both).value_or(1);
  gradient_after = after.gradient_norm(both).value_or(1);
  // A network that has died has no gradient either, so the loss must be as good.
  if (clear || loss_after >= first || lowers_loss(first, to, from)) return;
  const double first_norm = after.gradient_norms.begin()->second;
  clear = by_gradient = gradient_before > 30 * gradient_after ||
                        gains_digits(first_norm, gradient_before, gradient_after, 10);
}

double Gain::share_of(const Gain& whole) const {
  if (!whole.by_gradient) {
    const double gained =
        std::min(loss_before, whole.ceiling) - std::min(loss_after, whole.ceiling);
    return whole.loss_gained > 0 ? gained / whole.loss_gained : 0;
  }
  if (!std::isfinite(loss_after)) return 0;
  return std::log(gradient_before / gradient_after) /
         std::log(whole.gradient_before / whole.gradient_after);
}

}  // namespace halp::blaming
