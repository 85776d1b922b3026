// The dispatched kernels behind array_arithmetic.hpp. They trust their arguments.
//
// An exact result is first rounded to odd in `float` or `double`: truncated, with its last bit set
// if anything was lost. That *proxy* lies on the same side as the exact result of every number that
// is at least one bit shorter, and equals such a number only if the exact result does. So rounding
// the proxy to a format is rounding the exact result, provided that each point at which the mode
// changes its answer is such a number (Boldo and Melquiond, 2008).
#pragma once

#include <array>
#include <cstddef>

#include "halp/emu/array_arithmetic.hpp"

namespace halp::detail {

/// The kernels take whole vectors, which any multiple of this many elements is.
inline constexpr std::size_t kernel_width = 32;

/// Finds proxies, rounds them to nearest and counts flags in one pass, so that arithmetic overlaps
/// the wait for memory. Returns how many elements it did: none for an unusual format, and else
/// those before the first vector for which proxy_kernel would write a NaN, or that is near T's own
/// limit.
std::size_t nearest_kernel(ArrayOperation operation, const std::array<const float*, 3>& operands,
                           float* out, std::size_t size, const Format& format, FlagCounts& flags);
std::size_t nearest_kernel(ArrayOperation operation, const std::array<const double*, 3>& operands,
                           double* out, std::size_t size, const Format& format, FlagCounts& flags);

/// Writes the proxies. One is NaN if the exact result is not finite, is beyond ±max or is too small
/// for its error to be found. Returns whether any is. The mode decides the sign of an exact zero.
bool proxy_kernel(ArrayOperation operation, const std::array<const float*, 3>& operands,
                  float* proxies, std::size_t size, float max, Rounding mode);
bool proxy_kernel(ArrayOperation operation, const std::array<const double*, 3>& operands,
                  double* proxies, std::size_t size, double max, Rounding mode);

/// Copies `rounded` to `out`. Counts as inexact the numbers that differ from their proxies, and as
/// underflows those of them whose proxies are below `tiny`.
FlagCounts count_kernel(const float* proxies, const float* rounded, float* out, std::size_t size,
                        float tiny);
FlagCounts count_kernel(const double* proxies, const double* rounded, double* out, std::size_t size,
                        double tiny);

/// compute() on doubles, for a caller that has checked the arguments and holds a
/// DefaultFloatEnvironment. In a stochastic mode `random` must have a stream.
FlagCounts compute_unchecked(ArrayOperation operation, const Operands<double>& operands,
                             std::span<double> out, const Format& format, Rounding mode,
                             const RandomBits& random);

}  // namespace halp::detail
