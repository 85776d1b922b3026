/// \file
/// Reading a number from a stream precisely enough that a LowFloat rounds it only once.
#pragma once

#include <cfenv>
#include <cmath>
#include <istream>
#include <sstream>
#include <string>

#include "halp/emu/round.hpp"

/// \cond
namespace halp::detail {

/// Passes on the characters of another buffer, and keeps those that are taken.
template <class Char, class Traits>
class RecordingBuffer : public std::basic_streambuf<Char, Traits> {
 public:
  explicit RecordingBuffer(std::basic_streambuf<Char, Traits>* source) : source_(source) {}
  const std::basic_string<Char, Traits>& text() const { return text_; }

 private:
  typename Traits::int_type underflow() override { return source_->sgetc(); }
  typename Traits::int_type uflow() override {
    const auto next = source_->sbumpc();
    if (!Traits::eq_int_type(next, Traits::eof())) text_ += Traits::to_char_type(next);
    return next;
  }

  std::basic_streambuf<Char, Traits>* source_;
  std::basic_string<Char, Traits> text_;
};

/// Reads what `in >> x` would for a long double. If that fails, so does `in`.
///
/// By way of the nearest double, 1.00048828125000000001 would become a tie in fp16. So the text is
/// converted downward and upward, and if the two differ, the one nearer to zero gets a sticky bit.
template <class Char, class Traits>
Unpacked read_number(std::basic_istream<Char, Traits>& in) {
  RecordingBuffer<Char, Traits> recorder(in.rdbuf());
  std::basic_istream<Char, Traits> first(&recorder);
  first.imbue(in.getloc());
  first.unsetf(std::ios_base::skipws);
  long double low = 0;
  long double high = 0;

  const DefaultFloatEnvironment environment;
  std::fesetround(FE_DOWNWARD);
  first >> low;
  std::basic_istringstream<Char, Traits> second(recorder.text());
  second.imbue(in.getloc());
  std::fesetround(FE_UPWARD);
  second >> high;
  std::fesetround(FE_TONEAREST);
  in.setstate(first.rdstate() | (second.rdstate() & std::ios_base::failbit));

  const bool negative = std::signbit(low);
  long double inner = std::fabs(negative ? high : low);
  if (inner == 0) inner = std::fabs(negative ? low : high);  // Far below every format.
  if (inner == 0) return {Unpacked::Kind::zero, negative};
  int exponent = 0;
  const long double scaled = std::ldexp(std::frexp(inner, &exponent), 64);
  const auto significand = static_cast<std::uint64_t>(scaled);
  const bool is_cut = low != high || static_cast<long double>(significand) != scaled;
  return {Unpacked::Kind::finite, negative, exponent - 1, significand, is_cut ? 1U : 0U};
}

}  // namespace halp::detail
/// \endcond
