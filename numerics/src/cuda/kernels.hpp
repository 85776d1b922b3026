// The arguments of every kernel, and the one function that launches them. The bodies are in
// kernels/, which only launch.cu includes. batch.hpp says which of them share launches.
//
// A body is a function `run(arguments, block)`. All threads of a block go through it together, and
// have effects only inside `block.each(work)`, which calls `work(thread)` and is then a barrier.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstddef>
#include <cstdint>

#include "halp/emu/accumulate.hpp"
#include "halp/numerics/map_plan.hpp"

namespace halp::cuda {

/// A count or place of elements. It stays below 2^31, as cuBLAS also requires, which leaves room to
/// step past the end.
using Index = std::uint32_t;

/// The elements that a thread loads, computes and stores together.
inline constexpr Index lanes = 4;

HALP_INLINE constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }

/// The type in which elements lie in the device's memory.
enum class Carrier : std::uint8_t { f16, bf16, f32, f64 };

HALP_INLINE constexpr std::size_t size_of(Carrier carrier) {
  if (carrier == Carrier::f64) return 8;
  return carrier == Carrier::f32 ? 4 : 2;
}

/// Elements on the device.
struct View {
  void* first = nullptr;
  int* scale = nullptr;  // The exponent. Null where the host knows it to be 0.
  Carrier carrier = Carrier::f32;
  Index offset = 0;  // Of a slice: the elements of its tensor that come before `first`.
};

/// A word that starts at zero and that threads can raise. As a maximum does not depend on the order
/// of its terms, this is the only way in which blocks that run together affect each other.
using Cell = unsigned long long;

/// Added to the exponent of a scale, to keep it above a cell's 0.
inline constexpr int scale_bias = 1 << 20;

/// The threads of a launch.
struct Grid {
  Index blocks;
  Index threads;           // In a block: whole warps.
  Index shared_bytes = 0;  // For each block.
};

/// A block's working memory: shared memory, unless it needs more than there is.
struct Workspace {
  std::byte* spill = nullptr;  // If not null, `bytes` of global memory for each block.
  std::size_t bytes = 0;
};

/// A format and a mode.
struct Rounder {
  Rounder() = default;
  Rounder(const Format& to, Rounding how);

  Format format;
  Rounding mode = Rounding::near;
  float short_up_to = -1;  // Floats of up to this magnitude take the short form in round_to().
};

/// How numbers are rounded and stored.
struct Store {
  View to;
  Rounder rounder;
  bool native;  // Whether the carrier's own conversion does that rounding.
  RandomStream::Segment random;
  Cell* overflow;  // Raised to `key` if a number is not finite, before or after.
  Cell key;
};

/// Runs a program. Its registers hold a tile each, and a block takes a tile at a time. Its outputs
/// follow it in memory, and then the inputs that it reads.
struct Interpret {
  struct Step {
    double constant;
    std::uint16_t to;                       // A register.
    std::array<std::uint16_t, 3> operands;  // Registers, or the position of an input.
    Op op;
  };
  struct Input {
    void* first;  // Null for a number. A View's padding would take the arguments past their limit.
    int* scale;
    double number;
    Index offset;
    Carrier carrier;
    Spread spread;

    HALP_INLINE View view() const { return {first, scale, carrier, offset}; }
  };
  struct Output {
    Store store;
    void* staged;   // If not null, the values go here as they are, in the registers' type,
    Cell* largest;  // and their greatest magnitude here, unless this is null.
    std::uint16_t from;
  };

  const Step* steps;
  Index step_count;
  Index output_count;
  Index input_count;
  Index size;
  Index columns;
  Index tile;     // Whole rows, if there are row operations.
  Index stretch;  // The elements that a block takes in a row: a tile, or a band of SumBands.
  Workspace registers;
  bool wide;                         // Whether the registers are doubles,
  int scale_limit;                   // as they also are if an input's scale lies beyond ± this,
  std::uint64_t scaled;              // of the inputs whose bits are set here.
  Cell* went_wide;                   // If not null, set to whether they were.
  std::array<Rounder, 2> narrowing;  // For float registers, and for double ones.
  RandomStream random{0};

  HALP_INLINE const Output* outputs() const { return reinterpret_cast<const Output*>(this + 1); }
  HALP_INLINE const Input* inputs() const {
    return reinterpret_cast<const Input*>(outputs() + output_count);
  }
};

/// Chooses a tensor's scale, and stores its staged values.
struct Settle {
  const void* staged;
  const Cell* wide;  // Whether they are doubles. If null, they are.
  Cell* largest;
  double top;  // See scale_within(). It counts only if the store has a scale.
  Index size;
  Store store;
};

/// Sums staged values within each band, in the order that Tiling defines.
struct SumBands {
  const void* staged;
  const Cell* wide;
  Reduction reduction;
  bool follows;  // Whether the program's blocks took the same bands, each a stretch at a time.
  Index size, columns, tile, band;
  Workspace places;
  double* sums;  // For each band, a row of them or just one.
};

/// Adds up the bands' sums, and settles them. It takes one block.
struct AddBands {
  /// The most numbers that it brings to shared memory at a time.
  static constexpr Index stage = 2048;

  double* sums;
  Index bands;
  Index columns, rows;  // Of the piece that it brings. One more row holds the sums so far.
  Settle settle;
};

/// Finds what all the blocks of a store to a block format depend on.
struct SurveyBlocks {
  View from;
  Index size;
  Cell* largest;  // The greatest finite magnitude.
  Cell* scale;    // The source's, as the store may replace it.
};

/// Does that store. Shared memory holds a double for each thread.
struct RoundBlocks {
  SurveyBlocks survey;
  BlockLayout layout;
  Index blocks;
  Index team;  // The threads that share one of the format's blocks: a power of two, up to 32.
  Store store;
};

/// Puts the numbers of some one-element tensors side by side, scales included.
struct Collect {
  std::array<View, 128> from;
  Index count;
  double* to;
};

/// Where the rows of a matrix start: at the places that three nested loops visit.
struct Rows {
  std::array<Index, 3> counts;
  std::array<Index, 3> steps;
  Index start = 0;

  /// Rows that follow each other, `stride` apart.
  static constexpr Rows dense(Index count, Index stride) { return {{1, 1, count}, {0, 0, stride}}; }

  bool operator==(const Rows&) const = default;
  HALP_INLINE Index count() const { return counts[0] * counts[1] * counts[2]; }
  HALP_INLINE Index operator[](Index row) const {
    const Index outer = row / counts[2];
    return start + outer / counts[1] * steps[0] + outer % counts[1] * steps[1] +
           row % counts[2] * steps[2];
  }
};

/// Copies rows, to a carrier that holds their values.
struct CopyRows {
  View from, to;
  Rows from_rows, to_rows;
  Index length;
};

/// Does one of the four pooling moves.
struct Pool {
  Move kind;
  View from, to, places;
  Index images, height, width, channels, window;
};

/// One pass of a merge sort of rows by their indices. A key is an index, and below it a row.
struct MergeRuns {
  View indices;      // The first pass takes its keys from these,
  const Cell* from;  // and then this is null.
  Cell* to;
  Index count, table_rows;
  Index run;  // The length of the runs that are in order already.
};

/// Does Move::gather or Move::scatter_add. A table that is scattered to starts as zeros.
struct UseTable {
  View from, to;
  const float* indices;
  const Cell* sorted;  // The keys of MergeRuns, to scatter. Null to gather.
  Index count, table_rows, length;
  Cell* bad_index;  // Raised to `table_rows` if an index lies outside.
};

/// Some of the parts of a concatenation. They follow it in memory.
struct Join {
  static constexpr Index most_parts = 64;

  struct Part {
    View view;
    Index width;
    Index column;  // Where it starts in the result.
  };

  Index count, rows, width;
  View to;
  Cell* common_scale;  // Plus a bias, or 0 if all parts are zeros. Null if no part has a scale.
  bool survey;         // Whether to raise that cell, rather than copy.

  HALP_INLINE const Part* parts() const { return reinterpret_cast<const Part*>(this + 1); }
};

/// Copies out the windows of a convolution, one to a row, with zeros for what lies outside.
struct Unfold {
  /// Along one side of the images, tap t of window w reads pixel `origin + w·stride + t·direction`.
  struct Side {
    Index pixels, windows, taps;
    int origin, stride, direction;
  };

  View from, to;
  Index images, channels;
  Index stride;  // From one window's row to the next.
  Side down, across;
};

/// Gives a product the sum of its factors' scales.
struct AddScales {
  View a, b, out;
};

/// A product of dense matrices whose sums follow a plan. A thread takes an element.
struct Accumulate {
  View a, b, out;
  Transposes transposes;
  Rows out_rows;
  Index m, n, k;
  AccumulationPlan plan;
  RandomStream random{0};
};

/// Does Baseline::calculate.
struct Calculate {
  View operands, results;
  Index count;
};

/// Has the tensor cores add inner products to `sums`, each by one instruction. A row of a factor is
/// 32 bytes of codes. A sum becomes NaN if the code for this GPU has no such instruction.
struct UseCores {
  enum class Type : std::uint8_t { fp16, bf16, tf32, e4m3fn, e5m2 };
  static constexpr Index row_words = 8;
  static constexpr Index threads = 128;

  const std::uint32_t *a, *b;
  float* sums;
  Type type;
};

/// The most threads in a block.
inline constexpr Index max_threads = 256;

/// Queues a kernel, with a copy of its arguments.
template <class Kernel>
cudaError_t launch(const Kernel& kernel, const Grid& grid, cudaStream_t stream);
template <>
cudaError_t launch(const UseCores& kernel, const Grid& grid, cudaStream_t stream);

}  // namespace halp::cuda
