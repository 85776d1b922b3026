// Which instructions for dot products of bytes this CPU has. Highway 1.0 does not say.
#pragma once

namespace halp::cpu {

struct DotInstructions {
  bool avx2 = false;    ///< AVX-VNNI.
  bool avx512 = false;  ///< AVX512-VNNI.
  bool neon = false;    ///< Arm's `sdot`.
};

const DotInstructions& dot_instructions();

}  // namespace halp::cpu
