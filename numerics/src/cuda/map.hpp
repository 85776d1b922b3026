// Element-wise programs on the GPU: registers, tiles, and the kernels that finish each result.
#pragma once

#include <unordered_map>

#include "cuda/scratch.hpp"
#include "cuda/signals.hpp"

namespace halp::cuda {

class Mapper {
 public:
  Mapper(Queue& queue, Arena& arena, Signals& signals)
      : queue_(queue), arena_(arena), signals_(signals) {}

  void run(const MapCall& call);
  void run(const BlockCall& call);

 private:
  /// A program as the device holds it.
  struct Code {
    Memory steps;
    std::size_t registers = 0;
    std::vector<std::uint16_t> results;  // Their registers.
    bool has_row_ops = false;
  };

  const Code& code_of(const Program& program);
  Grid plan_tiles(const Code& code, std::size_t register_bytes, Interpret& kernel);
  void sum_bands(const Tiling& tiling, Reduction reduction, const Interpret& source,
                 const void* staged, double* sums);
  void add_bands(const Tiling& tiling, double* sums, Settle settle);

  Queue& queue_;
  Arena& arena_;
  Signals& signals_;
  std::unordered_map<std::uint64_t, Code> codes_;  // By Program::id.
  Staging staging_{queue_};
  Scratch spill_{queue_};
};

}  // namespace halp::cuda
