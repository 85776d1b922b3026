#include "exact_number.hpp"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <string_view>

#include "command_line.hpp"
#include "halp/emu/arithmetic.hpp"
#include "halp/emu/choice.hpp"

namespace halp::cli {
namespace {

using boost::multiprecision::cpp_int;

cpp_int power_of(int base, std::int64_t exponent) {
  return pow(cpp_int(base), static_cast<unsigned>(exponent));
}

/// Reads long text by halves, since cpp_int's own reader takes quadratic time.
cpp_int read_digits(std::string_view digits, int base) {
  if (digits.size() <= 15) {
    std::uint64_t value = 0;
    std::from_chars(digits.data(), digits.data() + digits.size(), value, base);
    return value;
  }
  const std::string_view low = digits.substr(digits.size() / 2);
  return read_digits(digits.substr(0, digits.size() / 2), base) * power_of(base, std::ssize(low)) +
         read_digits(low, base);
}

}  // namespace

ExactNumber::ExactNumber(double x) {
  const detail::Unpacked exact = detail::unpack(x);
  kind_ = exact.kind;
  negative_ = exact.negative;
  digits_ = exact.significand;
  twos_ = exact.exponent - 63;
}

// parse_number checks the syntax, and tells the sign, infinities and NaNs.
ExactNumber::ExactNumber(const std::string& text) : ExactNumber(parse_number(text)) {
  const std::string word = lower_case(text.substr(text.find_first_not_of(" \t\n\v\f\r+-")));
  if (word.starts_with('i') || word.starts_with('n')) return;

  const bool hex = word.starts_with("0x");
  const std::size_t mark = std::min(word.find(hex ? 'p' : 'e'), word.size());
  std::string digits = hex ? word.substr(2, mark - 2) : word.substr(0, mark);
  std::int64_t places = 0;
  if (const std::size_t point = digits.find('.'); point != std::string::npos) {
    digits.erase(point, 1);
    places = static_cast<std::int64_t>(digits.size() - point);
  }
  digits_ = read_digits(digits, hex ? 16 : 10);
  kind_ = digits_ == 0 ? Kind::zero : Kind::finite;

  // Formats and scales lie within 2^±1074. An exponent that takes any digits of this length far
  // beyond that rounds as any greater one does, so 1e999999999 needs no billion digits.
  const std::int64_t limit = 4 * std::ssize(digits) + 2400;
  const std::int64_t written = mark < word.size() ? std::strtoll(&word[mark + 1], nullptr, 10) : 0;
  const std::int64_t exponent = std::clamp(written, -limit, limit);
  twos_ = exponent - (hex ? 4 * places : places);
  fives_ = hex ? 0 : twos_;
}

ExactNumber ExactNumber::magnitude() const {
  ExactNumber result = *this;
  result.negative_ = false;
  return result;
}

ExactNumber ExactNumber::times(const ExactNumber& factor) const {
  ExactNumber product = *this;
  product.digits_ *= factor.digits_;
  product.twos_ += factor.twos_;
  product.fives_ += factor.fives_;
  return product;
}

double ExactNumber::round(const Format& format, Rounding mode, RandomWord random,
                          const ExactNumber& divisor) const {
  if (kind_ != Kind::finite) return detail::settle({kind_, negative_}, format, mode, random);
  cpp_int above = digits_;
  cpp_int below = divisor.digits_;
  const std::int64_t fives = fives_ - divisor.fives_;
  (fives > 0 ? above : below) *= power_of(5, std::abs(fives));

  // A quotient of 100 bits, the last of them set if there is a remainder: see detail::Unpacked.
  const std::int64_t shift =
      100 + static_cast<std::int64_t>(msb(below)) - static_cast<std::int64_t>(msb(above));
  (shift > 0 ? above : below) <<= std::abs(shift);
  cpp_int whole;
  cpp_int rest;
  divide_qr(above, below, whole, rest);
  const auto high = static_cast<std::uint64_t>(whole >> 64);
  const auto low = static_cast<std::uint64_t>(whole & ~std::uint64_t{0}) | (rest != 0 ? 1 : 0);
  const auto exponent = std::clamp<std::int64_t>(twos_ - divisor.twos_ - shift, -4096, 4096);
  return detail::settle(
      detail::cut(negative_, detail::Uint128{high} << 64 | low, static_cast<int>(exponent)), format,
      mode, random);
}

}  // namespace halp::cli
