/// \file
/// Rounding, encoding and decoding of arrays, on the best SIMD instructions that the CPU has.
///
/// Each function gives the same bits as its scalar namesake in round.hpp, runs on the calling
/// thread, and throws InputError for an invalid format or arrays of different lengths. round()
/// takes a block format as one line of blocks; block_array.hpp has other layouts, and their codes.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "halp/emu/random.hpp"
#include "halp/emu/round.hpp"

namespace halp {

/// The random bits of an array: element i gets `stream->bits(first + i)`. An array can therefore be
/// rounded in pieces, in any order, with the same result.
struct RandomBits {
  /// Use a different stream for each array. Without one, each call takes a fresh_stream().
  std::optional<RandomStream> stream{};
  std::uint64_t first = 0;  ///< The index of the first element.
};

/// out[i] = round(in[i]). The arrays are either the same or apart. A result that is no `float`,
/// such as FLT_MAX rounded up to 2^128 in `e9m3`, is then converted as by `static_cast`.
void round(std::span<const float> in, std::span<float> out, const Format& format,
           Rounding mode = Rounding::near, const RandomBits& random = {});
/// out[i] = round(in[i]). The arrays are either the same or apart.
void round(std::span<const double> in, std::span<double> out, const Format& format,
           Rounding mode = Rounding::near, const RandomBits& random = {});

/// codes[i] = encode(in[i]). `Code` is one of `uint8_t` to `uint64_t`.
/// \throws InputError if `Code` is too narrow for the format.
/// \throws std::domain_error, before writing anything, at a NaN for which the format has no code.
template <class Code>
void encode(std::span<const float> in, std::span<Code> codes, const Format& format,
            Rounding mode = Rounding::near, const RandomBits& random = {});
/// The same, from doubles.
template <class Code>
void encode(std::span<const double> in, std::span<Code> codes, const Format& format,
            Rounding mode = Rounding::near, const RandomBits& random = {});

/// out[i] = decode(codes[i]).
/// \throws InputError if `Code` is too narrow, or the format has values that are no `float`.
template <class Code>
void decode(std::span<const Code> codes, std::span<float> out, const Format& format);
/// The same, to doubles.
template <class Code>
void decode(std::span<const Code> codes, std::span<double> out, const Format& format);

}  // namespace halp
