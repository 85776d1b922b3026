// The lines that say what a run is about to do.
#pragma once

#include "halp/experiments/experiment.hpp"

namespace halp::cli {

/// Prints the data, the solver, every precision setting and any warnings to standard error.
void print_header(const Experiment& experiment);
/// What the solver itself chose, if anything: the loss scale, or the fixed-point step.
void print_numbers(const Summary& summary);

}  // namespace halp::cli
