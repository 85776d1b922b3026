// Once the fp64 twin has beaten the run: which part of the arithmetic is at fault, and the cheapest
// change that mends it.
#pragma once

#include "trials.hpp"

namespace halp::blaming {

struct Located {
  Culprit culprit;     // Without its evidence and its effect.
  const Trial* trial;  // The longest with its advice, or else the twin.
};

/// Whether anything in the run is narrower than in its twin.
bool differs_from_twin(Trials& trials);

/// `hints` are the trace's own findings.
Located locate_precision(Trials& trials, const Trial& twin, const Trace& trace,
                         std::span<const Finding> hints);

}  // namespace halp::blaming
