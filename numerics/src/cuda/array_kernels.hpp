// The arguments of an ArrayDevice's kernels. Their bodies are in kernels/arrays.hpp.
#pragma once

#include "cuda/kernels.hpp"
#include "halp/numerics/array_device.hpp"

namespace halp::cuda {

/// One level of the search for each tile's greatest magnitude. A tile's elements are dealt out to
/// `parts` threads, each of which leaves the greatest of its own.
struct TileMaxima {
  static constexpr Index most_elements = 64;  // Of a thread.

  View from;
  TileLayout layout;
  Skip skip;
  Index parts;
  double* to;  // [tiles, parts]
};

/// Gives each tile its scale.
struct ChooseScales {
  QuantizeCall call;
  const double* measures;  // For each tile.
  const double* largest;   // For each array, if the call needs its factor.
  SharedScale* scales;
};

/// Rounds the elements. Shared memory holds a tally for each thread, if the call keeps one.
struct QuantizeTiles {
  QuantizeCall call;
  const SharedScale* scales;  // Null if there are none.
  QuantizeTally* tallies;     // For each block.
};

/// Adds up the blocks' tallies. It takes one block.
struct AddTallies {
  const QuantizeTally* tallies;
  Index count;
  QuantizeTally* total;
};

/// A thread takes an element.
struct Transform {
  TransformCall call;
};

/// Some matrices of a product. A thread takes an element.
struct MultiplyStacks {
  StackProduct product;
  Index first, count;
};

}  // namespace halp::cuda
