// Movement and concatenation on the CPU.
#pragma once

#include "cpu/team.hpp"
#include "halp/numerics/backend.hpp"

namespace halp::cpu {

void move(const MoveCall& call, Team& team);
void concatenate(const ConcatenateCall& call);

}  // namespace halp::cpu
