/// \file
/// What a run measures of its own arithmetic, if an observer asks. docs/traces.md has the details.
#pragma once

#include <array>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "halp/emu/format.hpp"

namespace halp {

/// What an observer wants measured. None of it changes a bit of the run.
struct Watch {
  bool statistics = false;    ///< Each tensor at each recentering, and a sample of the stores.
  bool snapshots = false;     ///< With those, the centre, delta and gradient themselves.
  bool error_budget = false;  ///< With those, the gradient's error at the last step of a period.
  std::size_t every = 1;      ///< Snapshots and budgets are taken in one period of this many.
};

/// How many of a tensor's elements, without their scale, have each binary exponent.
struct ExponentHistogram {
  static constexpr std::size_t bins = 48;  ///< Enough for all of fp16, and some way below.

  std::string tensor;            ///< Such as "linear.weight delta".
  Format format;                 ///< The tensor's.
  int scale = 0;                 ///< The exponent of its scale.
  bool before_rounding = false;  ///< Whether these are a store's exact results.
  std::size_t zeros = 0;         ///< The elements that are zero.
  std::size_t non_finite = 0;    ///< Those that are infinite or NaN.
  std::optional<int> top{};      ///< The greatest exponent, if any element has one.
  /// Bin k counts the exponent `top` - k, and the last one all below it too.
  std::array<std::size_t, bins> counts{};

  /// Counts more elements.
  void add(std::span<const double> elements);
};

/// A parameter or a buffer at a recentering. NaN stands for what the solver does not have.
struct TensorStatistics {
  static constexpr double none = std::numeric_limits<double>::quiet_NaN();  ///< That NaN.

  std::string tensor;            ///< Such as "linear.weight".
  std::size_t elements = 0;      ///< Its size.
  double center_norm = 0;        ///< Of the new centre.
  double delta_norm = 0;         ///< Of the change that led there.
  double full_grad_norm = none;  ///< Of its part of the objective's gradient.
  int scale = 0;                 ///< The exponent of the delta's scale, or else of the weights'.
  double fold_error = none;      ///< ‖new centre - (old centre + delta)‖.
  double fold_lost = none;       ///< The elements with a delta whose centre did not move.
};

/// The stores of one name in one step, compared with their exact results.
struct StoreStatistics {
  std::string tensor;            ///< Such as "linear activation".
  Format format;                 ///< What they round to.
  int scale = 0;                 ///< The greatest exponent of their scales.
  std::size_t stores = 0;        ///< How many were looked at.
  std::size_t elements = 0;      ///< How many of their elements.
  std::size_t overflow = 0;      ///< Elements that became infinite or NaN.
  std::size_t saturated = 0;     ///< Elements beyond the largest value that were clamped to it.
  std::size_t underflow = 0;     ///< Elements below the least positive value that became zero.
  std::size_t subnormal = 0;     ///< Elements that were stored as subnormal numbers.
  std::size_t updates = 0;       ///< Elements, updated in place, that the exact result changes.
  std::size_t lost = 0;          ///< Those that were rounded back to what they were.
  double squares = 0;            ///< The sum of the squares of the exact results.
  double error_squares = 0;      ///< Of the stored results less those.
  double update_squares = 0;     ///< Of the exact changes.
  double lost_squares = 0;       ///< Of those that were lost.
  double saturated_squares = 0;  ///< Of what clamping cut off.
  double underflow_squares = 0;  ///< Of the results that underflowed.
};

/// The error of one parameter's gradient estimate ĝ. The same estimate in fp64 is g, and the
/// objective's gradient ∇f.
struct GradientError {
  std::string tensor;            ///< Such as "linear.weight".
  double gradient_norm = 0;      ///< ‖∇f‖.
  double sampling_error = 0;     ///< ‖g - ∇f‖.
  double sampling_variance = 0;  ///< The mean of its square over all batches.
  double rounding_error = 0;     ///< ‖ĝ - g‖.
  double total_error = 0;        ///< ‖ĝ - ∇f‖.
};

/// A model at a recentering. Each list holds the parameters and then the buffers, end to end.
struct FlatSnapshot {
  double loss = 0;               ///< The objective at the centre, as the run found it.
  std::vector<double> center;    ///< The new centre.
  std::vector<double> delta;     ///< The change that led there.
  std::vector<double> gradient;  ///< Of the objective, as the run found it. It has no buffers.
};

/// The measurements of one recentering, or of one step.
struct StatisticsEvent {
  std::size_t step = 0;                         ///< The steps taken before it.
  std::vector<TensorStatistics> tensors{};      ///< At a recentering.
  std::vector<StoreStatistics> stores{};        ///< Those that were watched.
  std::vector<ExponentHistogram> histograms{};  ///< Of both of those.
  std::vector<GradientError> error_budget{};    ///< At a step, if asked for.
  std::optional<FlatSnapshot> snapshot{};       ///< At a recentering, if asked for.
};

}  // namespace halp
