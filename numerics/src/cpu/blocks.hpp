// Stores to block formats on the CPU.
#pragma once

#include "cpu/thread_pool.hpp"
#include "halp/numerics/backend.hpp"

namespace halp::cpu {

/// Runs a call. Returns whether all its results are finite.
bool round_blocks(const BlockCall& call, Elements source, ThreadPool& pool);

}  // namespace halp::cpu
