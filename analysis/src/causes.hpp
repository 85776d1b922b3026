// The rules that name what holds a run back.
#pragma once

#include "evidence.hpp"
#include "halp/analysis/diagnosis.hpp"
#include "run_settings.hpp"

namespace halp {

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
  double first_loss = 0;
  double loss = 0;  // Of late.
};

/// The likeliest first.
std::vector<Finding> find_causes(const Case& run);
/// For a run that diverged.
Finding explain_overflow(const Trace& trace, const RunSettings& settings);

}  // namespace halp
