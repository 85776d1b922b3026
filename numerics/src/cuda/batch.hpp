// How many kernels share one launch.
//
// A *job* is a kernel's arguments. A *chain* is jobs that come in turn: a head, which all of the
// chain's blocks run, and a tail, which the last of them to finish runs alone. So a sum or a scale
// is settled without another launch, and no block waits for another. A *batch* is chains that do
// not depend on each other, side by side in one grid.
#pragma once

#include "cuda/kernels.hpp"

namespace halp::cuda {

/// Calls `X(type)` for each kernel that runs as a job.
#define HALP_JOBS(X) \
  X(Interpret) X(Settle) X(SumBands) X(AddBands) X(CopyRows) X(Join) X(AddScales) X(MergeRuns)

/// What comes before a job's arguments.
struct JobHeader {
  enum class Kind : std::uint32_t {
#define HALP_NAME(Kernel) Kernel,
    HALP_JOBS(HALP_NAME)  // NOLINT(readability-identifier-naming): the kernels' own names.
#undef HALP_NAME
  };

  Kind kind;
  Index bytes;  // From here to the next job.
};

/// Where a chain lies among a batch's blocks and bytes.
struct Chain {
  Index end_block;  // Its blocks start where those of the chain before it end.
  Index head, tail, end;
};

/// Its bytes hold the chains, and then their jobs.
template <std::size_t Size>
struct Batch {
  static constexpr std::size_t capacity = Size - 16;

  Index* arrivals;  // For each chain, a count of blocks that is zero between launches.
  Index count;      // Of chains.
  alignas(8) std::array<std::byte, capacity> bytes;

  HALP_INLINE const Chain* chains() const { return reinterpret_cast<const Chain*>(bytes.data()); }
  HALP_INLINE const JobHeader& job(Index at) const {
    return *reinterpret_cast<const JobHeader*>(&bytes[at]);
  }
};

/// A launch copies all of its arguments, so most take the smaller size. These are CUDA's limits,
/// before 12.1 and since. An older toolkit never launches the second.
using SmallBatch = Batch<4096>;
using LargeBatch = Batch<CUDART_VERSION >= 12010 ? 32760 : 64>;

/// Calls `visit` with a job's arguments.
template <class Visit>
HALP_INLINE void with_arguments(const JobHeader& job, const Visit& visit) {
  switch (job.kind) {
#define HALP_CASE(Kernel) \
  case JobHeader::Kind::Kernel: return visit(*reinterpret_cast<const Kernel*>(&job + 1));
    HALP_JOBS(HALP_CASE)
#undef HALP_CASE
  }
}

/// Calls `X(type)` for each kernel that is launched. Beside the batches, they are those that are
/// rare or that would be slowed by the registers which the interpreter takes.
// clang-format off
#define HALP_KERNELS(X)                                                                     \
  X(SmallBatch) X(LargeBatch) X(SurveyBlocks) X(RoundBlocks) X(Collect) X(Pool) X(UseTable) \
  X(TileMaxima) X(ChooseScales) X(QuantizeTiles) X(AddTallies) X(Transform) X(MultiplyStacks) \
  X(Unfold) X(Accumulate) X(Calculate)
// clang-format on

}  // namespace halp::cuda
