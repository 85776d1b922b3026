// The bindings behind halp.Array, halp.encode and halp.decode.
#pragma once

#include <nanobind/nanobind.h>

#include <string>

#include "halp/emu/format.hpp"

namespace halp::python {

/// format_spec, but with `eXmYfn` for a format of that name.
std::string short_spec(const Format& format);

void define_array(nanobind::module_& module);

}  // namespace halp::python
