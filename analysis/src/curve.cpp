#include "curve.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numbers>
#include <numeric>

namespace halp {
namespace {

double median(std::span<const double> values) {
  std::vector<double> sorted(values.begin(), values.end());
  std::ranges::sort(sorted);
  return std::midpoint(sorted.at((sorted.size() - 1) / 2), sorted.at(sorted.size() / 2));
}

struct Line {
  double slope = 0;
  double scatter = 0;  // The standard deviation of the residuals.
};

Line fit(std::span<const double> x, std::span<const double> y) {
  const auto count = static_cast<double>(x.size());
  const double mean_x = std::reduce(x.begin(), x.end()) / count;
  const double mean_y = std::reduce(y.begin(), y.end()) / count;
  double xx = 0;
  double xy = 0;
  double yy = 0;
  for (std::size_t i = 0; i < x.size(); ++i) {
    xx += (x[i] - mean_x) * (x[i] - mean_x);
    xy += (x[i] - mean_x) * (y[i] - mean_y);
    yy += (y[i] - mean_y) * (y[i] - mean_y);
  }
  const double slope = xx > 0 ? xy / xx : 0;
  return {slope, std::sqrt(std::max(yy - slope * xy, 0.0) / std::max(count - 2, 1.0))};
}

}  // namespace

Curve::Curve(std::span<const double> steps, std::span<const double> values, double factor) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (!std::isfinite(values[i]) || !std::isfinite(steps[i])) continue;
    steps_.push_back(steps[i] * factor);
    values_.push_back(values[i]);
    logs_.push_back(std::log(std::max(values[i], std::numeric_limits<double>::min())));
  }
}

std::size_t Curve::tail() const {
  return size() - std::min(size(), std::max(enough - 1, size() / 4));
}

double Curve::level() const { return median(std::span(values_).subspan(tail())); }

double Curve::least() const { return std::ranges::min(values_); }

bool Curve::has_rebounded() const {
  return size() > 0 && (last() > 2 * least() ||
                        std::ranges::min(std::span(values_).subspan(tail())) > 1.1 * least());
}

bool Curve::keeps_rising() const {
  const auto last = std::span(values_).subspan(tail());
  return std::ranges::adjacent_find(last, std::greater_equal()) == last.end();
}

std::size_t Curve::onset() const {
  const auto last = std::span(logs_).subspan(tail());
  const double band = std::max(2 * fit(std::span(steps_).subspan(tail()), last).scatter,
                               std::min(0.1, 0.01 * total_fall()));
  return first_at_most(level() * std::exp(band));
}

std::size_t Curve::first_at_most(double value) const {
  const auto low = std::ranges::find_if(values_, [value](double y) { return y <= value; });
  return std::min(static_cast<std::size_t>(low - values_.begin()), size() - 1);
}

double Curve::fall() const {
  const auto x = std::span(steps_).subspan(tail());
  const auto y = std::span(logs_).subspan(tail());
  // Of five points in random order, one set in 120 falls at every point.
  const bool steady = std::ranges::adjacent_find(y, std::less_equal()) == y.end();
  const auto [slope, scatter] = fit(x, y);
  const double fall = -slope * (x.back() - x.front());
  // The standard error of a fitted fall is scatter·√(12/n). Three of those, or of the scatter.
  const double needed = 3 * scatter * std::max(1.0, std::sqrt(12 / static_cast<double>(y.size())));
  // Noise can mimic a fall, but seldom one that was under way before.
  const auto before = std::span(logs_).first(tail()).last(std::min(tail(), y.size()));
  const bool continued =
      before.empty() || median(before) > median(y) + std::max(fall / 2, 2 * scatter);
  // A run that was thrown uphill can settle there, by ever smaller falls.
  const bool settling = median(y) > logs_.front() && fall < 0.02;
  if ((steady || fall > needed) && continued && !settling) return fall;
  // A deep network lingers near its first loss. Then most of its fall is in the tail, and curved.
  const double drop = y.front() - y.back();
  const bool new_low = y.back() <= std::ranges::min(logs_);
  return new_low && drop > (logs_.front() - y.back()) / 4 ? drop : 0;
}

double Curve::total_fall() const {
  return std::ranges::max(logs_) - median(std::span(logs_).subspan(tail()));
}

// An ill-conditioned run plunges along its steep directions, and then creeps along the others. What
// it gains in the tail is tiny beside the plunge, but it gains as much again in each such stretch.
bool Curve::creeps() const {
  const auto x = std::span(steps_).subspan(tail());
  const auto y = std::span(logs_).subspan(tail());
  const auto [slope, scatter] = fit(x, y);
  const double fall = -slope * (x.back() - x.front());
  if (!(fall > 1e-4) || y.back() >= logs_.front()) return false;
  if (std::ranges::adjacent_find(y, std::less_equal()) == y.end()) {
    return y.end()[-2] - y.back() > (y[0] - y[1]) / 2;
  }
  // With noise, the tail must lie three standard errors below the stretch before it.
  if (tail() < y.size()) return false;
  const double drop = median(std::span(logs_).first(tail()).last(y.size())) - median(y);
  return drop > 3 * scatter * std::sqrt(std::numbers::pi / static_cast<double>(y.size())) &&
         fall > std::max(drop / 2, 2 * scatter);
}

std::optional<double> Curve::slope(std::size_t first, std::size_t last) const {
  if (first >= last || steps_.at(last) <= steps_[first]) return std::nullopt;
  const std::size_t count = last - first + 1;
  return fit(std::span(steps_).subspan(first, count), std::span(logs_).subspan(first, count)).slope;
}

}  // namespace halp
