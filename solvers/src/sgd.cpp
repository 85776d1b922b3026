// Stochastic gradient descent, plain and variance-reduced (SVRG), without a centre.
#include <cmath>

#include "built_in.hpp"

namespace halp {
namespace {

class Sgd final : public PlainSolver {
 public:
  explicit Sgd(Objective& objective) : PlainSolver(objective, formula) {}

  // g = ∇fᵢ(w) + λw
  static Estimate formula(const EstimateTerms& t) { return {t.op(t.tensors[0] + t.lambda * t.w)}; }

  Step step(std::size_t step) override { return descend(step); }
};

class Svrg final : public PlainSolver {
 public:
  explicit Svrg(Objective& objective)
      : PlainSolver(objective, formula),
        snapshot_(tensors_.zeros(Role::weight, PlainSolver::weights().size())),
        full_(tensors_.zeros(tensors_.master_or(Role::gradient), tensors_.trained())) {}

  // g = ∇fᵢ(w) - (∇fᵢ(w̃) - g̃) + λw
  static Estimate formula(const EstimateTerms& t) {
    const auto& [at_w, at_snapshot, full] = t.tensors;
    return {t.op(t.op(at_w - t.op(at_snapshot - full)) + t.lambda * t.w)};
  }

  // w̃ = w, g̃ = ∇f(w̃)
  std::optional<RecenteringEvent> prepare(std::size_t step) override {
    if (step % schedule_.period() != 0) return std::nullopt;
    const Tensors& w = working_weights(step);
    const double moved = step == 0 ? 0 : objective_.squared_norm(w, -1, snapshot_);
    snapshot_ = tensors_.convert(w, Role::weight, "snapshot");
    Tensors mean;
    RecenteringEvent event = full_gradient(step, snapshot_, mean);
    full_ = tensors_.convert(mean, tensors_.master_or(Role::gradient), "full gradient",
                             schedule_.random(Use::offset, step));
    event.delta_norm = std::sqrt(moved);
    return event;
  }

  Step step(std::size_t step) override {
    run(schedule_.batch_at(step), snapshot_, schedule_.random(Use::second_gradient, step));
    at_snapshot_.assign(objective_.gradients().begin(), objective_.gradients().end());
    return descend(step, at_snapshot_, full_);
  }

  Groups held() override {
    Groups groups = PlainSolver::held();
    groups.insert({{"snapshot", snapshot_}, {"full_gradient", full_}});
    return groups;
  }

 private:
  Tensors snapshot_;     // w̃
  Tensors full_;         // g̃
  Tensors at_snapshot_;  // ∇fᵢ(w̃)
};

}  // namespace

std::unique_ptr<Solver> make_sgd(Objective& objective) { return make_solver<Sgd>(objective); }
std::unique_ptr<Solver> make_svrg(Objective& objective) { return make_solver<Svrg>(objective); }

}  // namespace halp
