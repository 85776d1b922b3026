// A positive quantity along a run, and whether it is still falling.
#pragma once

#include <optional>
#include <span>
#include <vector>

namespace halp {

class Curve {
 public:
  /// The least number of points that can show a floor: one before it, and a tail.
  static constexpr std::size_t enough = 6;

  Curve() = default;
  /// Leaves out values that are not finite. Steps are `steps` times `factor`.
  Curve(std::span<const double> steps, std::span<const double> values, double factor = 1);

  std::size_t size() const { return values_.size(); }
  double step(std::size_t point) const { return steps_.at(point); }
  double value(std::size_t point) const { return values_.at(point); }
  double last() const { return value(size() - 1); }
  double least() const;

  /// The first point of the last quarter, or of the last five if those are more.
  std::size_t tail() const;
  /// The median of the tail.
  double level() const;
  /// Whether it ends at twice its least value, or its whole tail is a tenth above that.
  bool has_rebounded() const;
  /// Whether it rises at every point of the tail.
  bool keeps_rising() const;
  /// The first point that is as low as the tail.
  std::size_t onset() const;
  /// The first point with no greater value than this, or else the last.
  std::size_t first_at_most(double value) const;
  /// By how much the logarithm falls over the tail, if that stands out from its scatter; else 0.
  double fall() const;
  /// The same from the greatest value to the tail.
  double total_fall() const;
  /// Whether the tail falls, however slowly, at a pace that is not dying out.
  bool creeps() const;
  /// The fitted change of the logarithm in one step, from one point to another inclusive.
  std::optional<double> slope(std::size_t first, std::size_t last) const;

 private:
  std::vector<double> steps_;
  std::vector<double> values_;
  std::vector<double> logs_;
};

}  // namespace halp
