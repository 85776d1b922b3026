// What the schedule must know of each kind of job.
#pragma once

#include <vector>

#include "cuda/batch.hpp"

namespace halp::cuda {

/// A whole tensor with its scale, a piece of scratch memory or a cell, known by its first byte.
struct Access {
  const void* memory;
  bool writes;
};

struct Needs {
  /// All that the job reads or writes, but for the flag of overflows, which any order leaves alike.
  std::vector<Access> accesses;
  /// An estimate of its time on one block, in waits for global memory of about half a microsecond.
  std::size_t turns = 0;
  /// Whether each of its blocks reads only what the same block of the job before it wrote.
  bool follows = false;
};

/// Replaces `needs` by those of a job.
void find_needs(const JobHeader& job, Needs& needs);

}  // namespace halp::cuda
