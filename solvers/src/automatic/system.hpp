// The linear system that a period's steps solve, and the algebra of those steps. All their tensors
// are in the working format, and all vectors here are in the Basis.
#pragma once

#include "automatic/passes.hpp"

namespace halp::automatic {

/// A move of this length in a random direction. Its elements are values of every format.
Vector random_move(Context& context, double length);
/// The change in the loss's gradient along a move, by delta passes over some batches.
Vector gradient_change(Context& context, Passes& passes, const Vector& move, Batches batches);

/// A move that was made in the working format, and its weight in the solution.
struct Term {
  Tensors delta;
  double factor;
};

/// A = S·(H + diag(ridge))·S, where H is the loss's Hessian at the centre, and the diagonal S
/// brings that of A near 1.
class System {
 public:
  /// Delta passes measure H with moves of about the length `reach`.
  System(Context& context, Passes& passes, const Vector& ridge, double reach);

  Context& context() const { return context_; }
  /// The batches whose centres are recorded.
  Batches batches() const { return passes_.recorded(); }

  /// S·q
  Vector scaled(Vector q) const;
  /// (H + diag(ridge))⁻¹·q, from terms that solve A·x = S·q / `norm`. Adding them up is the work of
  /// the recentering: a narrow sum would gather more noise in steep directions than steps remove.
  Vector solution(std::span<const Term> terms, double norm, const Vector& q) const;

  struct Product {
    Tensors value;  // A·p, as some batches have it.
    Term move;      // The one that stands for p.
  };
  /// `norm` is roughly that of p.
  Term move_for(const Tensors& p, double norm);
  Product multiply(const Tensors& p, double norm, Batches batches);
  /// a + factor·b
  Tensors add(const Tensors& a, double factor, const Tensors& b, Role role, std::string_view what);
  double dot(const Tensors& a, const Tensors& b);
  /// An element-wise program of some tensors and then some numbers.
  Tensors store(const Program& program, std::initializer_list<const Tensors*> tensors,
                std::initializer_list<double> numbers, Role role, std::string_view what);

 private:
  Context& context_;
  Passes& passes_;
  double reach_;
  Vector diagonal_;  // Of H + diag(ridge), roughly.
  Vector rounded_;   // S, which is `top_` times `scales_`.
  double top_;
  Tensors scales_;
  Tensors ridge_;  // S·diag(ridge)·S
};

}  // namespace halp::automatic
