// Stochastic variance-reduced gradient descent, with everything in the working formats.
#include <cmath>

#include "descent.hpp"
#include "solver.hpp"

namespace halp {
namespace {

// d = ∇fᵢ(w) - (∇fᵢ(w̃) - g̃) + λw
Descent::Direction direction(const Descent::Terms& t) {
  const auto& [at_w, at_snapshot, full] = t.tensors;
  return {t.op(t.op(at_w - t.op(at_snapshot - full)) + t.lambda * t.w)};
}

class Svrg final : public Solver {
 public:
  explicit Svrg(Objective& objective)
      : objective_(objective),
        w_(objective.initial_weights(objective.policy()[Role::weight])),
        snapshot_(objective.zeros(objective.policy()[Role::weight], w_.size())),
        full_(objective.zeros(objective.policy()[Role::gradient], objective.trained())),
        descent_(objective, direction) {}

  // w̃ = w, g̃ = ∇f(w̃)
  std::optional<RecenteringEvent> prepare(std::size_t step) override {
    if (step % objective_.period() != 0) return std::nullopt;
    const SolverOptions& options = objective_.options();
    const PrecisionPolicy& policy = objective_.policy();
    const double moved = step == 0 ? 0 : objective_.squared_norm(w_, -1, snapshot_);
    snapshot_ = objective_.convert(w_, policy[Role::weight], "snapshot");

    const RandomStream passes = objective_.random(Use::center_pass, step);
    const auto [loss, mean] = objective_.full_pass(
        [&](std::size_t batch) {
          return objective_.run(batch, Pass::Kind::plain, policy,
                                objective_.state(Purpose::gradient, snapshot_), passes.fork(batch));
        },
        snapshot_sum_precision(options), objective_.random(Use::full_gradient, step));
    full_ = objective_.convert(mean, policy[Role::gradient], "full gradient",
                               objective_.random(Use::offset, step));
    return RecenteringEvent{step, loss + objective_.regularizer(w_),
                            std::sqrt(objective_.squared_norm(mean, options.weight_decay, w_)),
                            std::sqrt(moved)};
  }

  Step step(std::size_t step) override {
    const SolverOptions& options = objective_.options();
    const std::size_t batch = objective_.batch_at(step);
    objective_.run(batch, Pass::Kind::plain, objective_.policy(),
                   objective_.state(Purpose::gradient, snapshot_),
                   objective_.random(Use::second_gradient, step));
    at_snapshot_.assign(objective_.gradients().begin(), objective_.gradients().end());
    const PendingScore score = objective_.run(
        batch, Pass::Kind::plain, objective_.policy(), objective_.state(Purpose::step, w_),
        objective_.random(Use::gradient, step), nullptr, options.step_accuracy);
    const Ledger::Entry squares =
        descent_.apply(w_, "value", {objective_.gradients(), at_snapshot_, full_}, step);
    return {score, squares, objective_.post_squared_weights(w_)};
  }

  Tensors weights() const override { return w_; }
  PrecisionPolicy evaluation_policy() const override { return objective_.policy(); }
  std::map<std::string, Tensors&> held() override {
    return {{"weights", w_},
            {"momentum", descent_.velocity()},
            {"snapshot", snapshot_},
            {"full_gradient", full_}};
  }
  Descent& descent() override { return descent_; }

 private:
  Objective& objective_;
  Tensors w_;
  Tensors snapshot_;     // w̃
  Tensors full_;         // g̃
  Tensors at_snapshot_;  // ∇fᵢ(w̃)
  Descent descent_;
};

}  // namespace

std::unique_ptr<Solver> make_svrg(Objective& objective) {
  return std::make_unique<Svrg>(objective);
}

}  // namespace halp
