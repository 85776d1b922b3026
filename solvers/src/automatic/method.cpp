#include "automatic/method.hpp"

#include <fmt/format.h>

namespace halp::automatic {
namespace {

/// Two losses that differ by less than this, relatively, may differ only by rounding.
constexpr double loss_noise = 1e-11;
/// The first damping keeps the first move within this distance.
constexpr double first_distance = 10;
constexpr int most_trials = 20;
constexpr std::size_t most_idle_periods = 25;

Point first_center(Passes& passes, Vector w) {
  Point point = passes.center_at(std::move(w));
  if (point.finite()) return point;
  throw InputError(
      fmt::format("at the starting point the objective is {} and its gradient's norm {}, but both "
                  "must be finite",
                  point.loss, point.norm));
}

}  // namespace

Method::Method(Context& context, Vector start, Tensors buffers)
    : context_(context),
      basis_(context),
      passes_(context, basis_, std::move(buffers)),
      center_(first_center(passes_, std::move(start))),
      shift_(context, passes_, center_),
      secants_(context),
      move_(context.size()),
      damping_(context.choices().narrow_loop ? center_.norm / first_distance : 0),
      tolerance_(context.options().tolerance.value_or(context.choices().relative_tolerance *
                                                      center_.norm)),
      best_norm_(center_.norm) {}

Period Method::period() {
  progress_.emplace_back(center_.norm, context_.work.narrow_multiply_adds);
  consider_whitening();
  Period period{.damping = damping_, .whitened = basis_.whitened()};
  Vector move = secants_.solve(times(-1, center_.gradient), damping_,
                               [&](Vector q) { return precondition(std::move(q), period); });
  if (dot(move, center_.gradient) > 0) move = times(-1, std::move(move));

  Trial trial = search(move);
  move_ = plus(trial.point.w, -1, center_.w);
  adapt(trial, period);
  center_ = std::move(trial.point);
  period.loss = center_.loss;
  period.gradient_norm = center_.norm;
  period.kept = trial.kept;
  period.work = context_.work;
  return period;
}

// The narrow multiply-adds that are still to come, at the pace of the last few periods.
double Method::work_ahead() const {
  const auto [norm, work] = progress_.back();
  const auto [earlier_norm, earlier_work] =
      progress_[progress_.size() - std::min<std::size_t>(progress_.size(), 6)];
  const int gained = std::ilogb(earlier_norm / norm);
  if (gained <= 0 || tolerance_ == 0) return HUGE_VAL;
  return (work - earlier_work) / gained * std::ilogb(norm / tolerance_);
}

// Whitening waits until the narrow loop has spent as much as it costs. So an easy problem is spared
// it, and a hard one takes at most about twice the work that it would have with foresight. What is
// left must be worth it too, where a wide multiply-add counts double, and half may be saved.
void Method::consider_whitening() {
  const std::optional<double> cost = basis_.whitening_cost();
  if (!cost) return;
  const bool pays = context_.work.narrow_multiply_adds >= *cost && work_ahead() >= 4 * *cost;
  if (!pays && context_.choices().narrow_loop) return;
  basis_.whiten();
  stochastic_loop_ = {};
}

Vector Method::precondition(Vector q, Period& period) {
  q = basis_.pull_back(std::move(q));
  if (!context_.choices().narrow_loop) return basis_.push_forward(times(flatness_, std::move(q)));
  const Vector ridge = basis_.ridge(damping_);
  const Vector common = shift_.common_part(q);
  q = plus(std::move(q), -1, common);

  System system(context_, passes_, ridge, reach_);
  Vector scaled = system.scaled(q);
  const double norm = length(scaled);
  std::optional<Steps> steps = Steps();
  if (std::isnormal(norm)) {
    scaled = times(1 / norm, std::move(scaled));
    steps = stochastic_loop_.run(system, scaled);
    period.stochastic = steps.has_value();
    if (!steps) steps = conjugate_gradients(system, scaled);
  }
  period.steps = steps->count;
  period.examples = std::round(context_.examples * static_cast<double>(steps->batches) /
                               static_cast<double>(context_.sum().batches().size()));

  Vector u = system.solution(steps->terms, norm, q);
  solved_ = length(u);
  u = plus(u, -1, shift_.common_part(u));
  const Vector penalties = basis_.ridge(0);
  for (std::size_t i = 0; i < u.size(); ++i) {
    if (penalties[i] > 0) u[i] += common[i] / ridge[i];
  }
  return basis_.push_forward(std::move(u));
}

// Backs off along the move until the loss falls. Once rounding hides that, the slope decides.
Method::Trial Method::search(const Vector& move) {
  const double slope = dot(center_.gradient, move);
  const double noise = loss_noise * std::abs(center_.loss);
  double t = 1;
  for (int trials = 0; trials < most_trials && slope < 0; ++trials) {
    Point point = passes_.center_at(plus(center_.w, t, move));
    const double rise = point.loss - center_.loss;
    const double end_slope = dot(point.gradient, move);
    if (!point.finite()) {
      t /= 16;
      continue;
    }
    if (rise <= 1e-4 * t * slope || (rise <= noise && end_slope <= -0.9 * slope)) {
      return {std::move(point), t};
    }
    if (point.w == center_.w) break;
    // The minimum of a parabola, or if it comes sooner, twice the point where the tangents meet.
    double next =
        rise <= noise ? slope / (slope - end_slope) : -slope * t / (2 * (rise - slope * t));
    if (rise > noise && end_slope > slope) {
      next = std::min(next, 2 * (end_slope * t - rise) / (end_slope - slope) / t);
    }
    t *= std::isfinite(next) ? std::clamp(next, trials < 2 ? 0.1 : 0.01, 0.5) : 0.1;
  }
  return {passes_.center_at(center_.w), 0};
}

void Method::adapt(const Trial& trial, const Period& period) {
  const auto& [next, kept] = trial;
  Vector change = plus(next.gradient, -1, center_.gradient);
  const double slope = dot(center_.gradient, move_);
  const double curvature = dot(change, move_);
  const double fall = center_.loss - next.loss;
  const bool progress = next.norm < best_norm_ / 2 || fall > 1e3 * loss_noise * std::abs(next.loss);
  idle_periods_ = progress ? 0 : idle_periods_ + 1;
  if (progress) best_norm_ = std::min(best_norm_, next.norm);

  if (!context_.choices().narrow_loop && curvature > 0) {
    const double norm = length(basis_.pull_back(change));
    flatness_ = curvature / norm / norm;
  }
  if (kept == 0) secants_.clear();
  secants_.add(move_, std::move(change));
  if (!context_.choices().narrow_loop) return;

  // The trapezoid rule is exact for a quadratic, so its error shows how far the Hessian has
  // changed.
  const double bend = std::abs(fall + slope + curvature / 2) - 1e-13 * std::abs(next.loss);
  if (bend > 0) secants_.age(bend / std::abs(curvature));
  const double damping = damping_;
  const bool quadratic = bend <= 1e-3 * std::abs(slope);
  // As in the method of Levenberg and Marquardt, μ rises to about the curvature that was missed.
  if (kept == 0) {
    damping_ = std::max(16 * damping_, center_.norm / std::max(length(center_.w), 1.0));
  } else if (kept < 1) {
    damping_ = std::max(2 * damping_, -slope * (1 - kept) / (4 * dot(move_, move_)));
  } else {
    damping_ /= quadratic ? 16 : 2.5;
  }
  if (period.stochastic && quadratic) {
    const bool undamped = damping * dot(move_, move_) < 0.1 * curvature;
    if (kept < 1) stochastic_loop_.back_off();
    if (kept == 1 && undamped && next.norm > 0.5 * center_.norm) stochastic_loop_.lengthen();
  }
  // Moves far shorter than the solution see the Hessian at the centre, and yet step over ties.
  const double moved = std::max(kept, 1e-3) * solved_;
  if (std::isnormal(moved)) reach_ = std::clamp(moved / 100, 1e-100, 1e100);
}

bool Method::has_stalled() const { return idle_periods_ >= most_idle_periods; }

Method::Errors Method::curvature_errors() {
  // The move must be long enough that the wide gradients' difference is not rounding error.
  const Vector u = random_move(context_, std::max(reach_, 1e-4));
  const Vector move = basis_.push_forward(u);
  const auto wide_change = [&](double sign) {
    const Point moved = passes_.evaluate(plus(center_.w, sign, move));
    Vector change = times(sign, plus(moved.gradient, -1, center_.gradient));
    for (std::size_t i = 0; i < move.size(); ++i) change[i] -= context_.penalties[i] * move[i];
    return basis_.pull_back(std::move(change));
  };
  const Vector truth = wide_change(1);
  const auto error_of = [&](Vector estimate) {
    const double error = length(plus(std::move(estimate), -1, truth));
    return error == 0 ? 0 : error / length(truth);
  };
  return {error_of(gradient_change(context_, passes_, u, passes_.recorded())),
          error_of(wide_change(-1))};
}

}  // namespace halp::automatic
