// What the last part of a trace shows, summed up.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "halp/analysis/trace_reader.hpp"
#include "halp/numerics/precision.hpp"

namespace halp {

/// The rows of `/statistics/stores` with one name and format. Norms are summed as squares.
struct StoreTotals {
  std::string name;
  std::string format;
  double elements = 0;
  double saturated = 0;
  double underflow = 0;
  double subnormal = 0;
  double updates = 0;
  double lost = 0;
  double squares = 0;
  double error_squares = 0;
  double update_squares = 0;
  double lost_squares = 0;
  double saturated_squares = 0;
  double underflow_squares = 0;

  void add(const StoreTotals& other);
  /// Whether this is the update of a weight, of its delta or of its fixed-point code.
  bool moves_weights() const;
  /// Whether it holds a gradient, or a momentum.
  bool is_gradient() const;
  Role role() const;
  /// "fc1" for "fc1.weight delta", and "fc1.relu" for "fc1.relu activation".
  std::string layer() const;
};

/// One norm as a share of another, from their squares.
double share(double squares, double of);

/// Root mean squares over the recenterings or the steps, for the whole model.
struct Evidence {
  /// Of the rows from this step on.
  Evidence(const Trace& trace, double from_step, double weight_decay);

  std::vector<StoreTotals> stores;  // A name with no such rows has its last one.
  StoreTotals updates;              // All that move weights, named after the one that loses most.
  std::optional<double> center_norm;
  std::optional<double> delta_norm;
  std::optional<double> fold_error;
  std::optional<double> step_norm;  // Of the gradient estimates.
};

/// The root mean square of a column over the steps from `from_step` on, after the squares of each
/// step's rows are added. None if it has no finite value there.
std::optional<double> root_mean_square(const Table& table, std::string_view column,
                                       double from_step);

}  // namespace halp
