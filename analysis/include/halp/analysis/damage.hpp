/// \file
/// What rounding did to each tensor of a traced run, as far as its sampled stores show.
#pragma once

#include <string>
#include <vector>

#include "halp/analysis/trace_reader.hpp"
#include "halp/numerics/precision.hpp"

namespace halp {

/// One tensor, over the whole run. Each number is a share of a norm: that of its exact values or,
/// for weights that are updated in place, that of their updates.
struct Damage {
  std::string layer;   ///< Such as "fc1" for "fc1.weight".
  Role role;           ///< The role under which it is stored.
  double error = 0;    ///< Its whole rounding error.
  double clamped = 0;  ///< What clamping cut off.
  double zeroed = 0;   ///< What underflowed to zero.
};

/// A row for each tensor with stores in the trace.
std::vector<Damage> damage_in(const Trace& trace);

}  // namespace halp
