// halp.minimize, from the traced function on.
#pragma once

#include "conversions.hpp"

namespace halp::python {

void define_minimize(nb::module_& module);

}  // namespace halp::python
