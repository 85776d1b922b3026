// Movement and concatenation on the CPU.
#pragma once

#include "cpu/unpacker.hpp"
#include "halp/numerics/backend.hpp"

namespace halp::cpu {

void move(const MoveCall& call, Unpacker& unpack, ThreadPool& pool);
void concatenate(const ConcatenateCall& call, Unpacker& unpack);

}  // namespace halp::cpu
