// Numbers as they were typed, so that rounding one to a format is its only rounding.
#pragma once

#include <boost/multiprecision/cpp_int.hpp>
#include <cstdint>
#include <string>

#include "halp/emu/round.hpp"

namespace halp::cli {

/// ±digits·2^twos·5^fives, an infinity or a NaN.
class ExactNumber {
 public:
  /// The value of a double.
  explicit ExactNumber(double x);
  /// The value of a decimal or hexadecimal number. \throws InputError as parse_number does.
  explicit ExactNumber(const std::string& text);

  /// Whether it is neither an infinity nor a NaN.
  bool is_finite() const { return kind_ == Kind::zero || kind_ == Kind::finite; }

  /// This number without its sign.
  ExactNumber magnitude() const;
  /// This number times `factor`, which is finite and positive.
  ExactNumber times(const ExactNumber& factor) const;

  /// This number over `divisor`, which is finite and positive, rounded once to `format`.
  double round(const Format& format, Rounding mode, RandomWord random = {},
               const ExactNumber& divisor = ExactNumber(1.0)) const;

 private:
  using Kind = detail::Unpacked::Kind;

  Kind kind_ = Kind::zero;  // The digits and the exponents count only if this is `finite`.
  bool negative_ = false;
  boost::multiprecision::cpp_int digits_;
  std::int64_t twos_ = 0;
  std::int64_t fives_ = 0;
};

}  // namespace halp::cli
