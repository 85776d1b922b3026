#include "cpu/sum_grid.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "halp/emu/accumulate.hpp"

namespace halp::cpu {
namespace {

constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// The least exponent of a term's last bit. Steps, and their random parts, are then values of `T`.
template <class T>
constexpr int floor_exponent =
    std::numeric_limits<T>::min_exponent + std::numeric_limits<T>::digits + 1;

/// A bound on the exponent of a step by which a term is divided.
int coarsest_step(const Format& format, Rounding mode, const Extent& terms) {
  // Other modes divide only the sum, whose step is fine enough except among the subnormals.
  if (!is_stochastic(mode)) return format.min_exponent();
  // A term too small for the random bits cannot make a sum grow. An infinite one can, if clamped.
  const int reach = std::max(terms.greatest + TermBits::width + 3, format.min_exponent());
  return format.clamps() ? format.max_exponent() : std::min(format.max_exponent(), reach);
}

template <class T>
bool suits(const Format& format, Rounding mode, const Extent& terms) {
  using Limits = std::numeric_limits<T>;
  const int least = extent_of_sums(format, terms).least;
  // Rounding to odd needs two spare bits. With no mantissa, parity would be that of the exponent.
  return format.mantissa_bits >= 1 && format.mantissa_bits + 3 <= Limits::digits &&
         format.max_exponent() < Limits::max_exponent && least >= floor_exponent<T> &&
         // No sum overflows `T`, and no count of steps underflows it.
         terms.greatest <= Limits::max_exponent - Limits::digits - 3 &&
         least - coarsest_step(format, mode, terms) >= Limits::min_exponent;
}

void set_underflow(Grid& grid, const Format& format, int floor) {
  // No sum lies below the floor, so what the format does there is of no account.
  grid.lowest = std::ldexp(1.0, std::max(format.min_exponent(), floor));
  grid.gap = format.subnormals != Subnormals::gradual && format.min_exponent() > floor;
  const bool flush = format.subnormals == Subnormals::flush;
  grid.gap_binade = std::ldexp(grid.lowest, flush ? 0 : format.mantissa_bits);
  grid.flush_below = flush ? grid.lowest : 0;
}

void set_overflow(Grid& grid, const Format& format) {
  const double beyond = format.has_infinity() ? HUGE_VAL : not_a_number;
  const auto stops = [&](bool negative) {
    return format.clamps() || detail::stops_at_max(grid.mode, negative);
  };
  grid.calm = std::ldexp(1.0, std::ilogb(format.max()));
  grid.max = format.max();
  grid.min = format.lowest();
  grid.above = stops(false) ? grid.max : beyond;
  grid.below = stops(true) ? grid.min : -beyond;
  grid.infinity = format.clamps() ? not_a_number : HUGE_VAL;
  grid.infinity_factor = format.has_infinity() ? 1 : not_a_number;
}

void set_mode(Grid& grid, Rounding mode) {
  grid.mode = is_stochastic(mode) ? Rounding::stoc : mode;
  grid.random_bits = is_few_bit(mode) ? random_bit_count(mode) : TermBits::width;
  grid.random_half = is_few_bit(mode) && stochastic_variant(mode) != StochasticVariant::a;
  if (is_few_bit(mode) && stochastic_variant(mode) == StochasticVariant::c) {
    grid.mode = Grid::variant_c;
  }
}

}  // namespace

Extent extent_of_sums(const Format& format, const Extent& terms) {
  // Rounding only coarsens a sum, but overflow may put the largest value in its place.
  return {format.mantissa_bits + 1,
          std::min(terms.least, format.max_exponent() - format.mantissa_bits),
          format.max_exponent() + 1};
}

template <class T>
std::optional<Grid> grid_for(const Format& format, Rounding mode, const Extent& terms,
                             bool any_digits) {
  constexpr int digits = std::numeric_limits<T>::digits;
  Grid grid{.long_terms = terms.digits > digits};
  // A close stochastic choice is made from the whole term, in a double.
  const bool can_choose =
      !is_stochastic(mode) || terms.digits <= std::numeric_limits<double>::digits;
  if (grid.long_terms && !(any_digits && can_choose)) return std::nullopt;
  set_mode(grid, mode);
  const bool bits_fit = grid.random_bits + (grid.random_half ? 1 : 0) < digits;
  if (!bits_fit || !suits<T>(format, mode, terms)) return std::nullopt;
  grid.negative_zero = format.has_negative_zero();
  grid.mantissa_bits = format.mantissa_bits;
  grid.highest = std::ldexp(1.0, format.max_exponent());
  set_underflow(grid, format, floor_exponent<T>);
  set_overflow(grid, format);
  // Only a format whose normal numbers all lie at the very top of `T` fails here.
  if (grid.gap_binade > std::numeric_limits<T>::max()) return std::nullopt;
  return grid;
}

template std::optional<Grid> grid_for<float>(const Format&, Rounding, const Extent&, bool);
template std::optional<Grid> grid_for<double>(const Format&, Rounding, const Extent&, bool);

}  // namespace halp::cpu
