#pragma once

#include "conversions.hpp"
#include "halp/experiments/run_spec.hpp"

namespace halp::python {

/// The JSON and the text of `halp blame`, for a run whose trace is `recorded` or else at `path`.
nb::tuple blame_run(const RunSpec& spec, const Trace* recorded, const nb::bytes& path,
                    double budget, nb::handle on_trial);

void define_blame(nb::module_& module);

}  // namespace halp::python
