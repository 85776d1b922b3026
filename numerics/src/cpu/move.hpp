// Movement and concatenation on the CPU.
#pragma once

#include "cpu/thread_pool.hpp"
#include "halp/numerics/backend.hpp"

namespace halp::cpu {

void move(const MoveCall& call, ThreadPool& pool);
void concatenate(const ConcatenateCall& call);

}  // namespace halp::cpu
