// One period after another: the wide half of minimize().
#pragma once

#include "automatic/narrow_loop.hpp"
#include "automatic/secants.hpp"
#include "automatic/shift.hpp"
#include "halp/solvers/minimize.hpp"

namespace halp::automatic {

class Method {
 public:
  /// Makes the first centre. \throws InputError if the objective is not finite there.
  Method(Context& context, Vector start, Tensors buffers);

  /// Runs the narrow loop, and moves the centre.
  Period period();

  /// The gradient norm to reach.
  double tolerance() const { return tolerance_; }
  const Point& center() const { return center_; }
  /// What the last period added to the centre.
  const Vector& last_move() const { return move_; }
  /// Whether neither the loss nor the gradient has fallen for many periods.
  bool has_stalled() const;

  /// How far the gradient's change along a random move, as delta passes find it, is from the true
  /// one, relative to that.
  double narrow_error();
  Passes& passes() { return passes_; }

 private:
  struct Trial {
    Point point;
    double kept;  // The fraction of the proposed move.
  };

  double work_ahead() const;
  void consider_whitening();
  Vector precondition(Vector q, Period& period);
  Trial search(const Vector& move);
  void adapt(const Trial& trial, const Period& period);

  Context& context_;
  Basis basis_;
  Passes passes_;
  Point center_;
  ShiftInvariance shift_;
  StochasticLoop stochastic_loop_;
  Secants secants_;
  Vector move_;
  double damping_;           // μ
  double reach_ = 1.0 / 16;  // The length, in the Basis, of the moves that measure the Hessian.
  double solved_ = 0;        // That of the last solution.
  double flatness_ = 1;      // Without the narrow loop, the guess at 1 / curvature in the Basis.
  double tolerance_;
  /// At each centre, the gradient's norm and the narrow multiply-adds until then.
  std::vector<std::pair<double, double>> progress_;
  double best_norm_;
  std::size_t idle_periods_ = 0;
};

}  // namespace halp::automatic
