// Movements and concatenation on the GPU.
#pragma once

#include "cuda/scratch.hpp"
#include "cuda/signals.hpp"

namespace halp::cuda {

class Mover {
 public:
  Mover(Queue& queue, Signals& signals) : queue_(queue), signals_(signals) {}

  void run(const MoveCall& call);
  void run(const ConcatenateCall& call);

 private:
  /// Queues the passes of MergeRuns, and returns where the last leaves its keys.
  const Cell* sorted(const View& indices, Index count, Index table_rows);

  Queue& queue_;
  Signals& signals_;
  Scratch keys_{queue_};
};

}  // namespace halp::cuda
