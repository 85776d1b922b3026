// How the exact back end goes through a program, and what that takes.
#pragma once

#include <vector>

#include "halp/numerics/backend.hpp"

namespace halp::exact {

/// A call's elements, in runs: its rows, or if nothing in it sees rows, pieces of any length.
struct Runs {
  explicit Runs(const MapCall& call);

  std::size_t length;          // Of all but the last.
  std::size_t count;           // How many there are.
  std::vector<char> constant;  // For each instruction: whether it has one value in each run.
  double seconds = 0;          // For the whole call, as ExactCost counts.
};

}  // namespace halp::exact
