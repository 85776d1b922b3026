// Runs and sweeps.
#pragma once

#include "conversions.hpp"

namespace halp::python {

void define_training(nb::module_& module);

}  // namespace halp::python
