/// \file
/// Lets a LowFloat be the scalar of an Eigen matrix. Every operation then rounds to its format.
#pragma once

#include <Eigen/Core>

#include "halp/emu/low_float.hpp"

/// \cond
template <halp::Format F, halp::Rounding Mode>
struct Eigen::NumTraits<halp::BasicFloat<F, Mode>>
    : Eigen::GenericNumTraits<halp::BasicFloat<F, Mode>> {
  // NOLINTNEXTLINE(readability-identifier-naming): Eigen's names.
  enum { RequireInitialization = 0, ReadCost = 1, AddCost = 30, MulCost = 30 };

  /// The default tolerance of isApprox: three quarters of the bits, near Eigen's own choices.
  static constexpr halp::BasicFloat<F, Mode> dummy_precision() {
    return halp::BasicFloat<F, Mode>(halp::detail::pow2(-F.mantissa_bits * 3 / 4),
                                     halp::Rounding::up);
  }
};
/// \endcond
