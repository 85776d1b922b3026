// Movements and concatenation on the GPU.
#pragma once

#include "cuda/signals.hpp"

namespace halp::cuda {

void move(const MoveCall& call, const Gpu& gpu, Signals& signals);
void concatenate(const ConcatenateCall& call, const Gpu& gpu, Signals& signals);

}  // namespace halp::cuda
