/// \file
/// Rounding, encoding and decoding of arrays in block formats, along any axis.
///
/// Each function gives the bits that block.hpp defines, and runs on the calling thread. `T` is
/// `float` or `double`. A value that is no `float`, as most of NVFP4's are not, is converted as by
/// `static_cast`. All throw InputError for an invalid format or arrays that do not fit the layout.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "halp/emu/array.hpp"
#include "halp/emu/block.hpp"

namespace halp {

/// The greatest finite magnitude, or 0.
double largest_finite(std::span<const float> values);
/// The same, for doubles.
double largest_finite(std::span<const double> values);

/// Rounds an array that is laid out as `layout` says. The arrays are either the same or apart. A
/// format without blocks is rounded element by element.
///
/// To round an array in pieces, cut it between blocks and pass its tensor_factor() as `factor`.
void round(std::span<const float> in, std::span<float> out, const BlockLayout& layout,
           const Format& format, Rounding mode = Rounding::near, const RandomBits& random = {},
           std::optional<double> factor = {});
/// The same, for doubles.
void round(std::span<const double> in, std::span<double> out, const BlockLayout& layout,
           const Format& format, Rounding mode = Rounding::near, const RandomBits& random = {},
           std::optional<double> factor = {});

/// Writes a code for each element and a scale's code for each block, in the order of
/// BlockLayout::block, and returns the tensor_factor(). `Code` is one of `uint8_t` to `uint64_t`.
template <class T, class Code>
double encode_blocks(std::span<const T> in, std::span<Code> codes, std::span<std::uint8_t> scales,
                     const BlockLayout& layout, const Format& format,
                     Rounding mode = Rounding::near, const RandomBits& random = {});

/// The values of what encode_blocks() wrote and returned: those that round() gives.
template <class T, class Code>
void decode_blocks(std::span<const Code> codes, std::span<const std::uint8_t> scales, double factor,
                   std::span<T> out, const BlockLayout& layout, const Format& format);

/// The number of a block that no scale's code and elements could have given, if there is one. Under
/// BlockScale::e4m3 the array must be whole, and may have been converted to floats.
std::optional<std::size_t> find_foreign_block(std::span<const double> values,
                                              const BlockLayout& layout, const Format& format);

}  // namespace halp
