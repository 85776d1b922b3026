// The two kinds of pass over the data: wide ones at a centre, and delta passes around it.
#pragma once

#include "automatic/basis.hpp"
#include "automatic/multiply_adds.hpp"

namespace halp::automatic {

/// The objective at some weights, regulariser included, in fp64.
struct Point {
  Vector w;
  double loss = 0;
  Vector gradient;
  double norm = 0;  // Of the gradient.

  bool finite() const { return std::isfinite(loss + norm); }
};

/// Training batches, by their positions.
using Batches = std::span<const std::size_t>;

class Passes {
 public:
  Passes(Context& context, Basis& basis, Tensors buffers);

  /// One wide pass.
  Point evaluate(Vector w) { return wide_pass(std::move(w), false); }
  /// The same, which makes w the centre of the delta passes.
  Point center_at(Vector w) { return wide_pass(std::move(w), context_.choices().narrow_loop); }

  /// The batches that delta passes can take, in random order: all, unless the cache is too small.
  Batches recorded() const { return recorded_; }
  /// Does the wide work that delta passes need of a new Basis.
  void round_examples();
  /// factor·(∇f(o + δ) - ∇f(o)) on some batches, without the regulariser, and in the Basis as δ is.
  /// The sums over batches are left in accumulators, as those of a product are.
  Tensors gradient_change(const Tensors& delta, double factor, Batches batches);

  /// The parameters and the buffers, as tensors in fp64.
  Tensors tensors_at(const Vector& w);

 private:
  Point wide_pass(Vector w, bool records);
  std::size_t records_that_fit(const CenterRecord& record) const;
  PendingScore run(std::size_t index, const Batch& batch, Pass::Kind kind, PassState state);

  Context& context_;
  Basis& basis_;
  Pass pass_;
  PrecisionPolicy wide_policy_;
  std::vector<BatchCost> costs_;
  Tensors buffers_;
  Tensors copies_;         // The centre and the buffers in the working format.
  Tensors still_buffers_;  // Their deltas: zeros.
  std::vector<CenterRecord> records_;
  std::vector<std::size_t> recorded_;
  std::optional<std::size_t> most_records_;
};

}  // namespace halp::automatic
