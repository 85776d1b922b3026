/// \file
/// How many threads work on the CPU is given.
#pragma once

#include <cstddef>

namespace halp {

/// `asked`, or for 0 `$OMP_NUM_THREADS` if that is set, and else the cores that may be used.
std::size_t thread_count(int asked);

}  // namespace halp
