// Runs and sweeps.
#pragma once

#include "conversions.hpp"
#include "halp/experiments/run_spec.hpp"

namespace halp::python {

/// The run that some keywords ask for. Each value is None, a bool, or text as bytes.
RunSpec spec_of(const nb::dict& options);

void define_training(nb::module_& module);

}  // namespace halp::python
