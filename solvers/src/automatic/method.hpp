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
  void lower_tolerance(double to) { tolerance_ = std::min(tolerance_, to); }
  const Point& center() const { return center_; }
  /// What the last period added to the centre.
  const Vector& last_move() const { return move_; }
  /// Whether neither the loss nor the gradient has fallen for many periods.
  bool has_stalled() const;

  /// How far two other estimates are from the gradient's true change along a random move, relative
  /// to that.
  struct Errors {
    double narrow;    // What delta passes find.
    double mirrored;  // Minus the change along the opposite move. Only a kink makes this large.
  };
  Errors curvature_errors();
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
