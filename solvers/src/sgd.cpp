// Stochastic gradient descent, with everything in the working formats but any master weights.
#include "descent.hpp"
#include "solver.hpp"
#include "weights.hpp"

namespace halp {
namespace {

// d = ∇fᵢ(w) + λw
Descent::Direction sgd_direction(const Descent::Terms& t) {
  return {t.op(t.tensors[0] + t.lambda * t.w)};
}

class Sgd final : public Solver {
 public:
  explicit Sgd(Objective& objective)
      : objective_(objective), w_(objective), descent_(objective, sgd_direction) {}

  Step step(std::size_t step) override {
    const SolverOptions& options = objective_.options();
    const PendingScore score =
        objective_.run(objective_.batch_at(step), Pass::Kind::plain, objective_.policy(),
                       descent_.scaler().attach(objective_.state(Purpose::step, w_.working(step))),
                       objective_.random(Use::gradient, step), nullptr, options.step_accuracy);
    const Ledger::Entry squares =
        descent_.apply(w_.held(), "value", {objective_.gradients()}, step);
    return {score, squares, objective_.post_squared_weights(w_.held())};
  }

  Tensors weights() const override { return w_.held(); }
  PrecisionPolicy evaluation_policy() const override { return w_.evaluation_policy(); }
  std::map<std::string, Tensors&> held() override {
    return {{"weights", w_.held()}, {"momentum", descent_.velocity()}};
  }
  Descent& descent() override { return descent_; }

 private:
  Objective& objective_;
  Weights w_;
  Descent descent_;
};

}  // namespace

std::unique_ptr<Solver> make_sgd(Objective& objective) { return std::make_unique<Sgd>(objective); }

}  // namespace halp
