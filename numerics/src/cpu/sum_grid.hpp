// When float or double arithmetic can give an accumulator's exact bits, and its constants if so.
#pragma once

#include <limits>
#include <optional>

#include "halp/emu/round.hpp"

namespace halp::cpu {

/// Bounds on the finite numbers, other than zero, of an array or of the terms of a sum.
struct Extent {
  int digits = 1;    ///< None has more significant bits.
  int least = 0;     ///< Each is a multiple of 2^least.
  int greatest = 0;  ///< Each is below 2^greatest in magnitude.

  /// The extent of the products of two arrays' numbers.
  Extent operator*(const Extent& other) const {
    return {digits + other.digits, least + other.least, greatest + other.greatest};
  }
  /// Whether the numbers are all normal values of `T`, which is `float` or `double`.
  template <class T>
  bool fits_in() const {
    using Limits = std::numeric_limits<T>;
    return digits <= Limits::digits && least >= Limits::min_exponent - 1 &&
           greatest <= Limits::max_exponent;
  }
};

/// A format and a mode, as the kernels see them.
struct Grid {
  /// Stands for variant C with any number of bits, as `stoc` does for A and B.
  static constexpr Rounding variant_c = few_bit(StochasticVariant::c, 1);

  Rounding mode;       ///< One of the named modes, or `variant_c`.
  bool long_terms;     ///< Whether a term can have more bits than the carrier.
  bool negative_zero;  ///< If not, the sign that kernels keep on a zero is to be dropped.
  int mantissa_bits;   ///< A step is 2^-mantissa_bits of the foot of a value's binade,
  double lowest;       ///< which counts as at least this
  double highest;      ///< and at most this.

  bool gap;            ///< Whether there are no subnormal numbers. The next two count only if so.
  double gap_binade;   ///< The foot that counts below `lowest`.
  double flush_below;  ///< Results below this in magnitude become zero.

  double calm;        ///< Nothing below this power of two can overflow.
  double max, above;  ///< Results over `max` become `above`,
  double min, below;  ///< and those under `min` become `below`.
  /// Infinity, or NaN if the format clamps. In modes that stop at the largest value, a sum of this
  /// magnitude does not, but is multiplied by `infinity_factor`: 1, or NaN if there is no infinity.
  double infinity, infinity_factor;

  int random_bits;   ///< The leading bits of a random word that count.
  bool random_half;  ///< Whether a one follows them, as in variants B and C.

  /// The value for which a kernel's sum stands.
  double value(double sum) const { return negative_zero ? sum : sum + 0.0; }
};

/// The grid on which arithmetic in `T` sums such terms exactly as halp::dot_product does, if any.
/// With `any_digits`, a fused multiply-add takes in each term, which then need not be a `T`.
template <class T>
std::optional<Grid> grid_for(const Format& format, Rounding mode, const Extent& terms,
                             bool any_digits = false);

/// The extent of the sums of such terms in this format.
Extent extent_of_sums(const Format& format, const Extent& terms);

}  // namespace halp::cpu
