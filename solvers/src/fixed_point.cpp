// HALP, LP-SVRG and LP-SGD as they were in 2018 (De Sa et al., High-Accuracy Low-Precision
// Training). The weights are o + s·k, with B-bit integers k, and only k is narrow: gradients are
// taken in the centre's format. HALP moves o and shrinks s every T steps. The others keep o = 0 and
// one s.
#include <cmath>

#include "built_in.hpp"
#include "halp/emu/error.hpp"
#include "loss_scaler.hpp"

namespace halp {
namespace {

// g = ∇fᵢ(w) - ∇fᵢ(w̃) + h + λsk, where h = ∇f(w̃) + λo. LP-SGD has only the first and last terms.
Estimate fixed_point_estimate(const EstimateTerms& t) {
  const auto& [at_w, at_snapshot, offset] = t.tensors;
  return {(at_w - at_snapshot) + offset + t.lambda * (t.factor * t.w)};
}

class FixedPointSolver final : public Solver {
 public:
  explicit FixedPointSolver(Objective& objective)
      : Solver(objective, fixed_point_estimate, Rate::per_factor),
        kind_(objective.options().solver),
        policy_(objective.policy().at_center()),
        wide_(policy_.center),
        held_(tensors_.initial_weights(wide_)),
        delta_(tensors_.zeros(wide_, centered() ? held_.size() : 0)),
        codes_(tensors_.zeros(Role::weight, tensors_.trained())),
        snapshot_(tensors_.zeros(wide_, kind_.recenters && !centered() ? held_.size() : 0)),
        offset_(tensors_.zeros(wide_, kind_.recenters ? tensors_.trained() : 0)),
        saved_step_(make_number(objective.engine(), 0)) {}

  std::optional<RecenteringEvent> prepare(std::size_t step) override {
    if (w_.empty()) {
      if (step == 0 && !centered()) move_to_grid();
      step_ = objective_.engine().value(saved_step_);
      w_ = weights();
    }
    if (!kind_.recenters || step % schedule_.period() != 0) return std::nullopt;
    return recenter(step);
  }

  // k = Q(k - αg/s)
  Step step(std::size_t step) override {
    const std::size_t batch = schedule_.batch_at(step);
    if (kind_.recenters) {
      run(batch, Purpose::gradient, snapshot());
      at_snapshot_.assign(objective_.gradients().begin(), objective_.gradients().end());
    }
    const PendingScore score = run(batch, Purpose::step, w_);
    const auto squares = update(codes_, "code", {objective_.gradients(), at_snapshot_, offset_},
                                step, step_, std::span(held_).first(centered() ? held_.size() : 0));
    decode();
    return {score, squares, objective_.post_squared_weights(w_)};
  }

  // The buffers are always the held ones, which the passes move.
  Tensors weights() const override {
    Tensors w = held_;
    if (!centered()) return w;
    for (std::size_t i = 0; i < codes_.size(); ++i) {
      w[i] = tensors_.empty(i, wide_);
      add(held_[i], 1, delta_[i], w[i], tensors_.site(i, "value"));
    }
    return w;
  }

  PrecisionPolicy evaluation_policy() const override { return policy_; }
  Groups held() override {
    return {{"weights", held_},
            {"delta", delta_},
            {"codes", codes_},
            {"snapshot", snapshot_},
            {"full_gradient", offset_}};
  }
  Numbers numbers() override { return {{"fixed_step", saved_step_}}; }

 private:
  bool centered() const { return kind_.family == Family::bit_centered; }
  const Tensors& snapshot() const { return centered() ? held_ : snapshot_; }

  PendingScore run(std::size_t batch, Purpose purpose, const Tensors& w) {
    return objective_.run(batch, Pass::Kind::plain, policy_, objective_.state(purpose, w),
                          RandomStream(), nullptr,
                          purpose == Purpose::step && objective_.options().step_accuracy);
  }

  Objective::Mean full_pass(const Tensors& w) {
    return objective_.full_pass([&](std::size_t batch) { return run(batch, Purpose::gradient, w); },
                                wide_);
  }

  double norm_with_decay(const Tensors& gradient, const Tensors& w) {
    return std::sqrt(objective_.squared_norm(gradient, objective_.options().penalty(), w));
  }

  // sum = a + factor·b
  void add(const Tensor& a, double factor, const Tensor& b, const Tensor& sum,
           const Site& site) const {
    static const Program program = Program::trace([](auto x, auto c, auto y) { return x + c * y; });
    objective_.engine().map(program, {a, factor, b}, {sum}, site);
  }

  // w = o + s·k
  void decode() {
    static const Program multiply = Program::trace([](auto k, auto s) { return k * s; });
    for (std::size_t i = 0; i < codes_.size(); ++i) {
      const Site site = tensors_.site(i, "value");
      objective_.engine().map(multiply, {codes_[i], saved_step_},
                              {(centered() ? delta_ : held_)[i]}, site);
      if (centered()) add(held_[i], 1, delta_[i], w_[i], site);
    }
  }

  /// s = ‖∇f‖ / (μ(2^(B-1) - 1)), so that the codes reach as far as the optimum of a μ-strongly
  /// convex function can be. It is 0, and nothing moves, where α/s would overflow.
  double step_for(double gradient_norm) const {
    const SolverOptions& options = objective_.options();
    const double step =
        gradient_norm / (options.fixed_point->mu * options.precision[Role::weight].format.max());
    return options.learning_rate / step < policy_.center.max() ? step : 0;
  }

  void set_step(double step) {
    step_ = step;
    saved_step_ = make_number(objective_.engine(), step);
  }

  // k = Q(w/s)
  void move_to_grid() {
    static const Program divide = Program::trace([](auto w, auto s) { return w / s; });
    const std::optional<double> given = objective_.options().fixed_point->step;
    const double norm = given ? 0 : norm_with_decay(full_pass(held_).gradient, held_);
    if (!std::isfinite(norm)) return;  // The run is about to be reported as diverged.
    set_step(given.value_or(step_for(norm)));
    if (step_ == 0) {
      throw InputError("the first full gradient is zero, so it sets no grid: give a fixed step");
    }
    for (std::size_t i = 0; i < codes_.size(); ++i) {
      objective_.engine().map(divide, {held_[i], saved_step_}, {codes_[i]},
                              tensors_.site(i, "code", schedule_.random(Use::initial, 2)));
    }
    decode();
  }

  // w̃ = w, h = ∇f(w̃) + λo. For HALP w̃ is o, so k = 0; and s is chosen anew.
  RecenteringEvent recenter(std::size_t step) {
    const double moved = step == 0 ? 0 : objective_.squared_norm(w_, -1, snapshot());
    if (centered()) {
      held_ = weights();
      delta_ = tensors_.zeros(wide_, held_.size());
      codes_ = tensors_.zeros(Role::weight, codes_.size());
    } else {
      snapshot_ = tensors_.convert(w_, wide_, "snapshot");
    }
    const auto [loss, mean] = full_pass(w_);
    const double decay = centered() ? objective_.options().penalty() : 0;
    for (std::size_t i = 0; i < offset_.size(); ++i) {
      add(mean[i], decay, w_[i], offset_[i], tensors_.site(i, "full gradient"));
    }
    const double norm = norm_with_decay(mean, w_);
    if (centered()) set_step(step_for(norm));
    return {step, loss + objective_.regularizer(w_), norm, std::sqrt(moved)};
  }

  const NamedSolver& kind_;
  PrecisionPolicy policy_;  // Of the passes.
  StorageRule wide_;
  Tensors held_;         // HALP's o, and the others' s·k
  Tensors delta_;        // HALP's s·k
  Tensors codes_;        // k
  Tensors snapshot_;     // LP-SVRG's w̃
  Tensors offset_;       // h
  Tensors w_;            // o + s·k, from the first step on
  Tensors at_snapshot_;  // ∇fᵢ(w̃)
  Tensor saved_step_;    // s
  double step_ = 0;      // s on the host
};

}  // namespace

std::unique_ptr<Solver> make_fixed_point(Objective& objective) {
  return std::make_unique<FixedPointSolver>(objective);
}

}  // namespace halp
