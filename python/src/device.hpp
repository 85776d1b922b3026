// The bindings of ArrayDevice: scales, transforms and products of the caller's arrays.
#pragma once

#include <nanobind/nanobind.h>

namespace halp::python {

void define_device(nanobind::module_& module);

}  // namespace halp::python
