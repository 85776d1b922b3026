// What a trace shows of how near a run has come to an optimum.
//
// A gradient that has fallen by many powers of ten proves nothing, since the first may have been
// huge. Where the objective's curvature is at least μ, a gradient g leaves at most g²/2μ of the
// loss to gain, and the optimum is within g/μ. So the gradient is judged against the curvature.
#pragma once

#include "halp/analysis/trace_reader.hpp"
#include "run_settings.hpp"

namespace halp {

/// Where a run has ended.
struct EndPoint {
  double gradient_norm = 0;
  double loss = 0;
  double weight_norm = 0;  // 0 if the trace lacks it.
};

/// The least curvature that the trace vouches for along any one weight, or 0.
double least_curvature(const Trace& trace, const RunSettings& settings, double first_loss);

/// Whether, at this curvature, the loss is the least to its last bit or the weights are the optimum
/// to twelve digits.
bool is_at_optimum(const EndPoint& end, double curvature);

/// Whether the gradient can be tiny however far an optimum is, or if there is none.
bool gradient_misleads(const Trace& trace, const RunSettings& settings, const EndPoint& end);

}  // namespace halp
