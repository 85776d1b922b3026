#include "convergence.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>

#include "halp/solvers/statistics.hpp"

namespace halp {
namespace {

/// A lower bound on the elements of the first full gradient that are not zero, or 0.
double least_first_gradient(const Trace& trace) {
  const Table& table = trace.histograms;
  std::optional<double> first_step;
  std::optional<double> least;
  for (std::size_t row = 0; row < table.rows(); ++row) {
    const std::string& name = trace.names.at(static_cast<std::size_t>(table["tensor"][row]));
    if (!name.ends_with(" full gradient")) continue;
    if (!first_step) first_step = table["step"][row];
    if (table["step"][row] != first_step) break;
    for (std::size_t bin = 0; bin < ExponentHistogram::bins; ++bin) {
      if (table["bin" + std::to_string(bin)][row] == 0) continue;
      if (bin + 1 == ExponentHistogram::bins) return 0;  // It also counts all below it.
      const double size =
          std::exp2(table["top_exponent"][row] + table["scale"][row] - static_cast<double>(bin));
      least = std::min(least.value_or(size), size);
    }
  }
  return least.value_or(0);
}

}  // namespace

// A loss f is never negative, so along a weight with the gradient g its curvature is at least
// g²/2f. That shows a feature's scale, which a norm over all the weights hides.
double least_curvature(const Trace& trace, const RunSettings& settings, double first_loss) {
  const double lambda = settings.penalty();
  if (lambda > 0 || !(first_loss > 0)) return lambda;
  const double gradient = least_first_gradient(trace);
  return gradient / (2 * first_loss) * gradient;
}

bool is_at_optimum(const EndPoint& end, double curvature) {
  if (!(curvature > 0)) return false;
  const double distance = end.gradient_norm / curvature;
  return distance * end.gradient_norm / 2 < 0x1p-52 * end.loss ||
         std::min(distance, std::sqrt(2 * end.loss / curvature)) < 1e-12 * end.weight_norm;
}

bool gradient_misleads(const Trace& trace, const RunSettings& settings, const EndPoint& end) {
  if (settings.penalty() > 0) return false;
  // A wrongly classed example has a loss of ln 2 at least. With none, there is no optimum.
  const bool separated = settings.text("model") != "linreg" && settings.text("loss") != "mse" &&
                         end.loss * settings.number("train_size") < std::numbers::ln2;
  // Along a bias the curvature is at most 1, so steps that add up to less cannot have fitted it.
  const double travel = settings.number("alpha") * static_cast<double>(trace.steps.rows());
  return separated || travel < 1 - settings.number("momentum");
}

}  // namespace halp
