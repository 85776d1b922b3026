// One operation with its flags, and the choice between that and the kernels for an array.
#include "halp/emu/array_arithmetic.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>

#include "arithmetic_kernels.hpp"
#include "halp/emu/error.hpp"
#include "halp/emu/float_environment.hpp"
#include "halp/emu/names.hpp"

namespace halp {
namespace {

using detail::Unpacked;
using Kind = Unpacked::Kind;

/// Elements computed at a time, so that the proxies and the results stay in the L1 cache.
constexpr std::size_t strip = 2048;

std::size_t operand_count(ArrayOperation operation) {
  if (operation == ArrayOperation::fma) return 3;
  return operation == ArrayOperation::convert || operation == ArrayOperation::sqrt ? 1 : 2;
}

Unpacked exact_result(ArrayOperation operation, const std::array<double, 3>& operands,
                      Rounding mode) {
  const auto [a, b, c] = operands;
  switch (operation) {
    case ArrayOperation::convert: return detail::unpack(a);
    case ArrayOperation::sqrt: return detail::root(a);
    case ArrayOperation::add: return detail::fused(a, 1, b, mode);
    case ArrayOperation::subtract: return detail::fused(a, 1, -b, mode);
    case ArrayOperation::multiply: return detail::cut(detail::product(a, b));
    case ArrayOperation::divide: return detail::quotient(a, b);
    case ArrayOperation::fma: break;
  }
  return detail::fused(a, b, c, mode);
}

/// An inexact result underflows if the exact one is below 2 to this power.
int tiny_exponent(const Format& format) {
  return format.min_exponent() - (format.is_integer() ? format.mantissa_bits : 0);
}

bool overflows(const Unpacked& exact, const Format& format, Rounding mode, std::uint32_t random) {
  if (exact.kind == Kind::infinite) return true;
  if (format.is_integer() && exact.negative) {  // Two's complement reaches one step past -max.
    Format wider = format;
    wider.mantissa_bits += 1;
    wider.bias -= 1;
    return detail::round_magnitude(exact, wider, mode, random) > format.sign_bit();
  }
  return exact.exponent >= format.max_exponent() - (format.is_integer() ? 1 : 0) &&
         detail::round_magnitude(exact, format, mode, random) > format.max_code();
}

/// Whether proxies in T decide the rounding. A deterministic mode changes its answer at numbers
/// that are one bit longer than the format's, and a stochastic one 31 bits.
template <class T>
bool has_proxies(ArrayOperation operation, const Format& format, Rounding mode) {
  const int digits = format.mantissa_bits + 1 + (is_stochastic(mode) ? 31 : 1);
  return format.is_signed() &&
         (operation == ArrayOperation::convert || digits < std::numeric_limits<T>::digits);
}

/// An operation on arrays of T, whose arguments have been checked.
template <class T>
class Job {
 public:
  Job(ArrayOperation operation, const Operands<T>& operands, std::span<T> out, const Format& format,
      Rounding mode, const RandomBits& random)
      : operation_(operation),
        operands_(operands.data(), operand_count(operation)),
        out_(out),
        format_(format),
        mode_(mode),
        random_(random) {}

  FlagCounts run() {
    std::size_t done = out_.size() - out_.size() % detail::kernel_width;
    if (done > 0 && has_proxies<T>(operation_, format_, mode_)) {
      run_kernels<T>(done);
    } else if (done > 0 && has_proxies<double>(operation_, format_, mode_)) {
      run_kernels<double>(done);
    } else {
      done = 0;
    }
    for (; done < out_.size(); ++done) out_[done] = static_cast<T>(by_definition(done));
    return flags_;
  }

 private:
  double by_definition(std::size_t i) {
    std::array<double, 3> values{};
    for (std::size_t j = 0; j < operands_.size(); ++j) {
      values[j] = operands_[j][operands_[j].size() == 1 ? 0 : i];
    }
    const bool draws = is_stochastic(mode_) && random_.stream;
    return compute(operation_, values, format_, mode_,
                   draws ? random_.stream->bits(random_.first + i) : 0, flags_);
  }

  /// The first `size` elements, through proxies of the type Wide.
  template <class Wide>
  void run_kernels(std::size_t size) {
    alignas(64) std::array<std::array<Wide, strip>, 4> buffers;
    for (std::size_t done = 0; done < size; done += strip) {
      const std::size_t count = std::min(strip, size - done);
      std::array<const Wide*, 3> in{};
      for (std::size_t j = 0; j < operands_.size(); ++j) {
        in[j] = strip_of(operands_[j], done, count, buffers[j].data());
      }
      if constexpr (std::is_same_v<T, Wide>) {
        run_strip(in, &out_[done], done, count);
      } else {
        run_strip(in, buffers[3].data(), done, count);
        std::transform(buffers[3].data(), buffers[3].data() + count, &out_[done],
                       [](Wide x) { return static_cast<T>(x); });
      }
    }
  }

  /// `count` elements, of which the first is element `first` of the whole array.
  template <class Wide>
  void run_strip(std::array<const Wide*, 3> in, Wide* out, std::size_t first, std::size_t count) {
    if (mode_ == Rounding::near) {
      const std::size_t done = detail::nearest_kernel(operation_, in, out, count, format_, flags_);
      if (done == count) return;
      for (std::size_t j = 0; j < operands_.size(); ++j) in[j] += done;
      out += done;
      first += done;
      count -= done;
    }
    alignas(64) std::array<Wide, strip> proxies;
    alignas(64) std::array<Wide, strip> rounded;
    const bool gaps = detail::proxy_kernel(operation_, in, proxies.data(), count,
                                           static_cast<Wide>(format_.max()), mode_);
    round(std::span<const Wide>(proxies.data(), count), std::span(rounded.data(), count), format_,
          mode_, {random_.stream, random_.first + first});
    for (std::size_t i = 0; gaps && i < count; ++i) {
      if (std::isnan(proxies[i])) rounded[i] = static_cast<Wide>(by_definition(first + i));
    }
    const auto tiny = static_cast<Wide>(detail::pow2(tiny_exponent(format_)));
    flags_ += detail::count_kernel(proxies.data(), rounded.data(), out, count, tiny);
  }

  /// Some elements of an operand, in place if they can be. A lone one fills `copy` once for all.
  template <class Wide>
  static const Wide* strip_of(std::span<const T> operand, std::size_t first, std::size_t count,
                              Wide* copy) {
    if (operand.size() == 1) {
      if (first == 0) std::fill_n(copy, count, operand[0]);
    } else if constexpr (std::is_same_v<T, Wide>) {
      return &operand[first];
    } else {
      std::copy_n(&operand[first], count, copy);
    }
    return copy;
  }

  ArrayOperation operation_;
  std::span<const std::span<const T>> operands_;
  std::span<T> out_;
  Format format_;
  Rounding mode_;
  RandomBits random_;
  FlagCounts flags_;
};

template <class T>
FlagCounts compute_values(ArrayOperation operation, const Operands<T>& operands, std::span<T> out,
                          const Format& format, Rounding mode, const RandomBits& random) {
  const DefaultFloatEnvironment environment;
  require_valid(format);
  if (format.blocks) {
    throw InputError(fmt::format("{} is a block format, whose elements have no arithmetic alone",
                                 format_name(format)));
  }
  if (!format.fits_in<T>()) {
    throw InputError(fmt::format("{} has values that do not fit in a float: compute on doubles",
                                 format_name(format)));
  }
  for (std::size_t j = 0; j < operand_count(operation); ++j) {
    if (operands[j].size() == 1 || operands[j].size() == out.size()) continue;
    throw InputError(fmt::format("operand {} has {} elements, but the output has {}", "abc"[j],
                                 operands[j].size(), out.size()));
  }
  const RandomBits bits{given_or_fresh(random.stream, is_stochastic(mode)), random.first};
  return Job<T>(operation, operands, out, format, mode, bits).run();
}

}  // namespace

FlagCounts& FlagCounts::operator+=(const FlagCounts& other) {
  inexact += other.inexact;
  underflow += other.underflow;
  overflow += other.overflow;
  invalid += other.invalid;
  divide_by_zero += other.divide_by_zero;
  return *this;
}

double compute(ArrayOperation operation, const std::array<double, 3>& operands,
               const Format& format, Rounding mode, RandomWord random, FlagCounts& flags) {
  const std::uint32_t word = random.get(is_stochastic(mode));
  const Unpacked exact = exact_result(operation, operands, mode);
  const auto some_operand_is = [&operands](Kind kind) {
    return std::ranges::any_of(operands, [=](double x) { return detail::unpack(x).kind == kind; });
  };
  if (exact.kind == Kind::nan) {
    flags.invalid += some_operand_is(Kind::nan) ? 0 : 1;
    return operation == ArrayOperation::convert ? round(operands[0], format)
                                                : std::numeric_limits<double>::quiet_NaN();
  }
  const double result = decode(detail::encode(exact, format, mode, word), format);
  const Unpacked kept = detail::unpack(result);
  if (exact.kind == Kind::infinite && !some_operand_is(Kind::infinite)) ++flags.divide_by_zero;
  if (!format.is_signed() && (exact.negative || exact.kind == Kind::zero)) {
    ++flags.invalid;
  } else if (kept.kind != exact.kind || kept.exponent != exact.exponent ||
             kept.significand != exact.significand || exact.tail != 0) {
    ++flags.inexact;
    if (overflows(exact, format, mode, word)) {
      ++flags.overflow;
    } else if (exact.exponent < tiny_exponent(format)) {
      ++flags.underflow;
    }
  }
  return result;
}

FlagCounts compute(ArrayOperation operation, const Operands<float>& operands, std::span<float> out,
                   const Format& format, Rounding mode, const RandomBits& random) {
  return compute_values(operation, operands, out, format, mode, random);
}

FlagCounts compute(ArrayOperation operation, const Operands<double>& operands,
                   std::span<double> out, const Format& format, Rounding mode,
                   const RandomBits& random) {
  return compute_values(operation, operands, out, format, mode, random);
}

FlagCounts detail::compute_unchecked(ArrayOperation operation, const Operands<double>& operands,
                                     std::span<double> out, const Format& format, Rounding mode,
                                     const RandomBits& random) {
  return Job<double>(operation, operands, out, format, mode, random).run();
}

}  // namespace halp
