// For parts that are known to be at fault: the changes that are cheaper than widening them, and
// what each shows if it works.
#pragma once

#include "suspects.hpp"

namespace halp::blaming {

struct Remedy {
  Cause cause;
  Changes changes;
};

/// Cheapest first: those that add no bit to a step's passes, and then 16 bits.
std::vector<Remedy> cheaper_remedies(const Trials& trials, const Suspects& suspects,
                                     const Subset& guilty, std::span<const Finding> hints);

/// The cause if only more bits help. The trace's statistics tell how they fall short.
Cause cause_of(const Suspects& suspects, const Subset& guilty);

/// Such as "the gradients of fc2 (e2m1fn) underflow".
std::string title_of(Cause cause, const Suspects& suspects, const Subset& guilty);

}  // namespace halp::blaming
