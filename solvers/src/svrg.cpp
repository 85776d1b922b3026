// Stochastic variance-reduced gradient descent, with everything in the working formats but any
// master weights.
#include <cmath>

#include "descent.hpp"
#include "solver.hpp"
#include "weights.hpp"

namespace halp {
namespace {

// d = ∇fᵢ(w) - (∇fᵢ(w̃) - g̃) + λw
Descent::Direction svrg_direction(const Descent::Terms& t) {
  const auto& [at_w, at_snapshot, full] = t.tensors;
  return {t.op(t.op(at_w - t.op(at_snapshot - full)) + t.lambda * t.w)};
}

class Svrg final : public Solver {
 public:
  explicit Svrg(Objective& objective)
      : objective_(objective),
        w_(objective),
        snapshot_(objective.zeros(Role::weight, w_.held().size())),
        full_(objective.zeros(objective.master_or(Role::gradient), objective.trained())),
        descent_(objective, svrg_direction) {}

  // w̃ = w, g̃ = ∇f(w̃). Like every gradient, g̃ is held times any loss scale.
  std::optional<RecenteringEvent> prepare(std::size_t step) override {
    if (step % objective_.period() != 0) return std::nullopt;
    const SolverOptions& options = objective_.options();
    const Tensors& w = w_.working(step);
    const double moved = step == 0 ? 0 : objective_.squared_norm(w, -1, snapshot_);
    snapshot_ = objective_.convert(w, Role::weight, "snapshot");

    const RandomStream passes = objective_.random(Use::center_pass, step);
    const bool narrow_sum = options.paper && !options.precision.master_weights;
    const auto [loss, mean] = objective_.full_pass(
        [&](std::size_t batch) {
          return run(batch, Purpose::gradient, snapshot_, passes.fork(batch));
        },
        narrow_sum ? Role::gradient : Holding(snapshot_sum_precision(options).format),
        objective_.random(Use::full_gradient, step));
    full_ = objective_.convert(mean, objective_.master_or(Role::gradient), "full gradient",
                               objective_.random(Use::offset, step));
    const double scale = options.loss_scaling ? options.loss_scaling->scale : 1;
    const double squares = objective_.squared_norm(mean, scale * options.weight_decay, w);
    return RecenteringEvent{step, loss + objective_.regularizer(w), std::sqrt(squares) / scale,
                            std::sqrt(moved)};
  }

  Step step(std::size_t step) override {
    const std::size_t batch = objective_.batch_at(step);
    run(batch, Purpose::gradient, snapshot_, objective_.random(Use::second_gradient, step));
    at_snapshot_.assign(objective_.gradients().begin(), objective_.gradients().end());
    const PendingScore score =
        run(batch, Purpose::step, w_.working(step), objective_.random(Use::gradient, step));
    const Ledger::Entry squares =
        descent_.apply(w_.held(), "value", {objective_.gradients(), at_snapshot_, full_}, step);
    return {score, squares, objective_.post_squared_weights(w_.held())};
  }

  Tensors weights() const override { return w_.held(); }
  PrecisionPolicy evaluation_policy() const override { return w_.evaluation_policy(); }
  std::map<std::string, Tensors&> held() override {
    return {{"weights", w_.held()},
            {"momentum", descent_.velocity()},
            {"snapshot", snapshot_},
            {"full_gradient", full_}};
  }
  Descent& descent() override { return descent_; }
  bool reduces_variance() const override { return true; }

 private:
  PendingScore run(std::size_t batch, Purpose purpose, const Tensors& w, RandomStream random) {
    return objective_.run(batch, Pass::Kind::plain, objective_.policy(),
                          descent_.scaler().attach(objective_.state(purpose, w)), random, nullptr,
                          purpose == Purpose::step && objective_.options().step_accuracy);
  }

  Objective& objective_;
  Weights w_;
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
