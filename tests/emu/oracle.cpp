#include "oracle.hpp"

#include <algorithm>
#include <boost/multiprecision/cpp_int.hpp>
#include <cmath>

namespace halp::oracle {
namespace {

namespace mp = boost::multiprecision;
using Integer = mp::number<mp::cpp_int_backend<>, mp::et_off>;
using Kind = Placed::Kind;

constexpr int fraction_bits = 31;
constexpr std::uint32_t half = std::uint32_t{1} << (fraction_bits - 1);

/// The landmarks among a format's codes.
struct Layout {
  explicit Layout(const Format& format)
      : binade(std::uint64_t{1} << format.mantissa_bits), sign(binade << format.exponent_bits) {
    const std::uint64_t ones = sign - 1;
    switch (format.specials) {
      case Specials::ieee:
        infinity = sign - binade;
        top = infinity - 1;
        nan = infinity | binade / 2;
        break;
      case Specials::p3109:
        infinity = ones;
        top = ones - 1;
        nan = sign;
        break;
      case Specials::fnuz:
        top = ones;
        nan = sign;
        break;
      case Specials::nan_only:
      case Specials::scale:
        top = ones - 1;
        nan = ones;
        break;
      case Specials::none:
      case Specials::integer: top = ones; break;
    }
  }

  std::uint64_t binade;        ///< The number of codes with one exponent.
  std::uint64_t sign;          ///< The bit above the magnitude.
  std::uint64_t top = 0;       ///< The largest finite magnitude.
  std::uint64_t infinity = 0;  ///< Zero if there is none.
  std::uint64_t nan = 0;       ///< The quiet one.
};

/// integer·2^exponent.
struct Dyadic {
  Integer integer;
  int exponent;
};

Dyadic exactly(double x) {
  int exponent = 0;
  const double fraction = std::frexp(x, &exponent);
  return {static_cast<std::int64_t>(fraction * 0x1p53), exponent - 53};
}

Dyadic operator*(const Dyadic& a, const Dyadic& b) {
  return {a.integer * b.integer, a.exponent + b.exponent};
}

Dyadic operator+(const Dyadic& a, const Dyadic& b) {
  const int exponent = std::min(a.exponent, b.exponent);
  return {(a.integer << (a.exponent - exponent)) + (b.integer << (b.exponent - exponent)),
          exponent};
}

/// Multiplies the ratio above/below by 2^shift.
void scale(Integer& above, Integer& below, int shift) {
  (shift >= 0 ? above : below) <<= std::abs(shift);
}

/// Places x/y, or its square root. Neither is zero.
Placed place(const Dyadic& x, const Dyadic& y, bool root, const Format& format) {
  Placed result{format, Kind::finite, (x.integer < 0) != (y.integer < 0)};

  // Write |x/y| as (above/below)·2^exponent, with the ratio in [1, 2).
  Integer above = abs(x.integer);
  Integer below = abs(y.integer);
  const int excess = static_cast<int>(msb(above)) - static_cast<int>(msb(below));
  int exponent = x.exponent - y.exponent + excess;
  scale(above, below, -excess);
  if (above < below) {
    above <<= 1;
    --exponent;
  }

  const bool is_scale = format.specials == Specials::scale;
  const int binade = root ? static_cast<int>(std::floor(exponent / 2.0)) : exponent;
  const int lowest = (is_scale ? 0 : 1) - format.bias;
  if (is_scale && binade < lowest) return result;  // There is no neighbour below the least value.

  // Count the value in units of 2^-31 of the spacing around it.
  const bool fixed = format.specials == Specials::integer;
  const bool in_gap = binade < lowest && format.subnormals == Subnormals::none;
  const int foot = fixed ? lowest : std::max(binade, lowest);
  const int spacing = in_gap ? lowest : foot - format.mantissa_bits;
  scale(above, below, exponent - (root ? 2 : 1) * (spacing - fraction_bits));
  Integer units;
  Integer remainder;
  divide_qr(above, below, units, remainder);
  result.more = remainder != 0;
  if (root) {
    units = mp::sqrt(Integer(units), remainder);
    result.more = result.more || remainder != 0;
  }
  const Integer steps = units >> fraction_bits;
  result.covered = static_cast<std::uint32_t>(units - (steps << fraction_bits));

  const Layout layout(format);
  result.inner = static_cast<std::uint64_t>(fixed ? std::min(steps, Integer(layout.sign)) : steps);
  if (binade >= lowest && !fixed) {
    const auto field = static_cast<std::uint64_t>(std::int64_t{binade} + format.bias);
    result.inner = field * layout.binade + (result.inner - layout.binade);
  }
  result.outer = in_gap ? layout.binade : result.inner + 1;
  return result;
}

Placed place(const Dyadic& x, const Format& format) { return place(x, {1, 0}, false, format); }

/// A zero, an infinity or a NaN.
Placed special(double x, const Format& format) {
  const Kind kind = std::isnan(x) ? Kind::nan : std::isinf(x) ? Kind::infinite : Kind::zero;
  return {format, kind, std::signbit(x)};
}

bool is_special(double x) { return x == 0 || !std::isfinite(x); }

/// ±1 for an ordinary number. The hardware then supplies IEEE 754's rules for the special values,
/// with no risk of overflow or underflow.
double token(double x) { return is_special(x) ? x : std::copysign(1.0, x); }

/// P3109's rules, with f·2^N split into its whole part and the rest.
bool few_bits_go_outward(const Placed& x, Rounding mode, std::uint32_t random) {
  const int n = random_bit_count(mode);
  const std::uint64_t draw = random >> (32 - n);
  const std::uint64_t unit = std::uint64_t{1} << (fraction_bits - n);
  const std::uint64_t whole = x.covered / unit;
  const std::uint64_t twice_rest = 2 * (x.covered % unit);
  const std::uint64_t range = std::uint64_t{1} << n;
  if (stochastic_variant(mode) == StochasticVariant::a) return whole + draw >= range;
  if (stochastic_variant(mode) == StochasticVariant::b) {
    return x.covered / (unit / 2) + 2 * draw + 1 >= 2 * range;
  }
  const bool rises = twice_rest == unit && !x.more ? whole % 2 == 1 : twice_rest >= unit;
  return whole + (rises ? 1 : 0) + draw >= range;
}

bool goes_outward(const Placed& x, Rounding mode, std::uint32_t random) {
  if (x.covered == 0 && !x.more) return false;
  const bool inner_is_odd = x.inner % 2 == 1;
  switch (mode) {
    case Rounding::near: return x.covered == half && !x.more ? inner_is_odd : x.covered >= half;
    case Rounding::away: return x.covered >= half;
    case Rounding::zero: return false;
    case Rounding::up: return !x.negative;
    case Rounding::down: return x.negative;
    case Rounding::odd: return !inner_is_odd;
    case Rounding::stoc: return x.covered + random / 2 >= 2 * half;
  }
  return few_bits_go_outward(x, mode, random);
}

}  // namespace

double decode(std::uint64_t code, const Format& format) {
  const Layout layout(format);
  const bool is_scale = format.specials == Specials::scale;
  const std::uint64_t magnitude = code & (layout.sign - 1);
  if (format.specials == Specials::integer) {
    const double count = static_cast<double>(magnitude) - static_cast<double>(code & layout.sign);
    return std::ldexp(count, 1 - format.bias - format.mantissa_bits);
  }
  const double sign = !is_scale && (code & layout.sign) != 0 ? -1 : 1;
  if (layout.nan == layout.sign && code == layout.nan) return NAN;
  if (magnitude > layout.top) return magnitude == layout.infinity ? sign * HUGE_VAL : NAN;
  const auto field = static_cast<int>(magnitude >> format.mantissa_bits);
  const double fraction =
      static_cast<double>(magnitude & (layout.binade - 1)) / static_cast<double>(layout.binade);
  if (field > 0 || is_scale) return sign * std::ldexp(1 + fraction, field - format.bias);
  return sign * (format.subnormals == Subnormals::none ? 0 : std::ldexp(fraction, 1 - format.bias));
}

std::uint64_t Placed::code(Rounding mode, std::uint32_t random) const {
  const Layout layout(format);
  const bool is_zero = kind == Kind::zero || kind == Kind::cancelled;
  const bool minus = kind == Kind::cancelled ? mode == Rounding::down : negative;
  const bool is_scale = format.specials == Specials::scale;
  if (is_scale && (minus || is_zero)) return layout.nan;
  const std::uint64_t sign = minus ? layout.sign : 0;
  if (kind == Kind::nan) return sign | layout.nan;

  std::uint64_t magnitude = goes_outward(*this, mode, random) ? outer : inner;
  if (format.specials == Specials::integer) {
    const std::uint64_t limit = minus ? layout.sign : layout.top;
    magnitude = kind == Kind::infinite ? limit : std::min(magnitude, limit);
    return minus && magnitude != 0 ? 2 * layout.sign - magnitude : magnitude;
  }
  if (format.subnormals == Subnormals::flush && !is_scale && magnitude < layout.binade) {
    magnitude = 0;
  }
  if (kind == Kind::infinite || magnitude > layout.top) {
    const bool inward = mode == Rounding::zero || mode == Rounding::odd ||
                        (mode == Rounding::up && minus) || (mode == Rounding::down && !minus);
    const bool clamps = format.saturate || format.specials == Specials::none;
    if (!clamps && (kind == Kind::infinite || !inward)) {
      return sign | (layout.infinity != 0 ? layout.infinity : layout.nan);
    }
  }
  const std::uint64_t kept = kind == Kind::infinite ? layout.top : std::min(magnitude, layout.top);
  return kept == 0 && layout.nan == layout.sign ? 0 : sign | kept;
}

double Placed::value(Rounding mode, std::uint32_t random) const {
  return kind == Kind::nan ? NAN : oracle::decode(code(mode, random), format);
}

Placed convert(double x, const Format& format) {
  return is_special(x) ? special(x, format) : place(exactly(x), format);
}

Placed convert(bool negative, std::uint64_t integer, const Format& format) {
  if (integer == 0) return special(0, format);
  return place({negative ? -Integer(integer) : Integer(integer), 0}, format);
}

Placed add(double a, double b, const Format& format) { return oracle::fma(a, 1, b, format); }

Placed multiply(double a, double b, const Format& format) {
  if (is_special(a) || is_special(b)) return special(token(a) * token(b), format);
  return place(exactly(a) * exactly(b), format);
}

Placed divide(double a, double b, const Format& format) {
  if (is_special(a) || is_special(b)) return special(token(a) / token(b), format);
  return place(exactly(a), exactly(b), false, format);
}

Placed fma(double a, double b, double c, const Format& format) {
  const double product = token(a) * token(b);
  if (!std::isfinite(product) || !std::isfinite(c)) return special(product + token(c), format);
  const Dyadic sum = exactly(a) * exactly(b) + exactly(c);
  if (sum.integer != 0) return place(sum, format);
  if (std::signbit(product) == std::signbit(c)) return special(c, format);
  return {format, Kind::cancelled};
}

Placed sqrt(double a, const Format& format) {
  if (is_special(a) || a < 0) return special(std::sqrt(token(a)), format);
  return place(exactly(a), {1, 0}, true, format);
}

}  // namespace halp::oracle
