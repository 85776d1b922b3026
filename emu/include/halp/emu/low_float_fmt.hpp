/// \file
/// Lets fmt print a LowFloat, with the format specifiers of a double.
#pragma once

#include <fmt/format.h>

#include "halp/emu/low_float.hpp"

/// \cond
template <halp::Format F, halp::Rounding Mode>
struct fmt::formatter<halp::BasicFloat<F, Mode>> : fmt::formatter<double> {
  template <class Context>
  auto format(halp::BasicFloat<F, Mode> x, Context& context) const {
    const halp::DefaultFloatEnvironment environment;
    return fmt::formatter<double>::format(x.value(), context);
  }
};
/// \endcond
