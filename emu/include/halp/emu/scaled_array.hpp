/// \file
/// Rounding of an array on its way from one scale to another.
#pragma once

#include <array>

#include "halp/emu/array.hpp"

namespace halp {

/// out[i] = round(in[i] · factors[0] · factors[1]), with each product rounded to a float. For the
/// usual formats and modes it takes one pass. The rest is as for round() in array.hpp.
void round_scaled(std::span<const float> in, std::array<float, 2> factors, std::span<float> out,
                  const Format& format, Rounding mode, const RandomBits& random);

}  // namespace halp
