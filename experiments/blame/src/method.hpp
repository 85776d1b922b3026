// The causes that fp64 does not cure: the features' scales, the period and the step.
#pragma once

#include "trials.hpp"

namespace halp::blaming {

/// A trial that went to the horizon, and the cause that it shows if it beats the run.
struct Lead {
  Cause cause;
  std::string title;
  const Trial* trial = nullptr;  // Null if there was no reason for one, or no budget.
};

/// Whether a cause is one that the fp64 twin has too.
bool is_of_the_method(Cause cause);

Lead test_features(Trials& trials);
Lead test_period(Trials& trials);
/// `best` is the run or the best trial so far. A step that does worse over a quarter of the horizon
/// is not followed further, unless that is the run.
Lead test_step(Trials& trials, const History& best);
/// Puts a warning of `halp inspect` to the test, if it is of the method.
Lead test_hint(Trials& trials, const Finding& hint);

}  // namespace halp::blaming
