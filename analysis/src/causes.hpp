// The rules that name what holds a run back.
#pragma once

#include "evidence.hpp"
#include "halp/analysis/diagnosis.hpp"
#include "run_settings.hpp"

namespace halp {

struct Rise {
  double from = 0;
  double to = 0;
};

/// All that the rules go by.
struct Case {
  const RunSettings& settings;
  const Evidence& evidence;
  bool stalled = false;                 // Else it only converges slowly.
  std::optional<double> gradient_norm;  // The full gradient's, of late.
  double first_norm = 0;                // And at the start.
  double steps_per_epoch = 1;
  double epochs = 0;         // Until the floor.
  double learning_rate = 1;  // Of the last step.
  std::optional<Rise> rise;  // Of the loss.
  /// Whether the gradient is tiny beside the first, and yet much of the loss may be left to gain.
  bool lopsided = false;
};

/// The likeliest first.
std::vector<Finding> find_causes(const Case& run);
/// For a run that diverged.
Finding explain_overflow(const Trace& trace, const RunSettings& settings);

}  // namespace halp
