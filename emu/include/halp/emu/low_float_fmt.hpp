/// \file
/// Lets fmt print a LowFloat, with the format specifiers of a double.
#pragma once

#include <fmt/format.h>

#include "halp/emu/low_float.hpp"

/// \cond
template <halp::Format F>
struct fmt::formatter<halp::BasicFloat<F>> : fmt::formatter<double> {
  template <class Context>
  auto format(halp::BasicFloat<F> x, Context& context) const {
    const halp::DefaultFloatEnvironment environment;
    return fmt::formatter<double>::format(x.value(), context);
  }
};
/// \endcond
