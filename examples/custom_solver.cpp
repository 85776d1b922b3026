// A new solver, SARAH (Nguyen, Liu, Scheinberg and Takáč, 2017), in 8 bits.
// It writes sarah.h5, which `halp inspect` reads.
#include <fmt/format.h>

#include "halp/experiments/run.hpp"
#include "halp/solvers/solver.hpp"

using namespace halp;

/// v = ∇f(w) every T steps, and at each step between, v += ∇fᵢ(w) - ∇fᵢ(w′), where w′ are the
/// weights of the step before. The estimate is v + λw.
class Sarah final : public PlainSolver {
 public:
  explicit Sarah(Objective& objective)
      : PlainSolver(objective, formula),
        previous_(tensors_.initial_weights(Role::weight)),
        v_(tensors_.zeros(Role::gradient, tensors_.trained())) {}

  static Estimate formula(const EstimateTerms& t) {
    const auto& [at_w, at_previous, v] = t.tensors;
    return {at_w - at_previous + v + t.lambda * t.w};
  }

  std::optional<RecenteringEvent> prepare(std::size_t step) override {
    if (step % schedule_.period() != 0) return std::nullopt;
    previous_ = tensors_.convert(working_weights(step), Role::weight, "previous value");
    const RecenteringEvent event = full_gradient(step, previous_, v_);
    v_ = tensors_.convert(v_, Role::gradient, "full gradient", schedule_.random(Use::offset, step));
    return event;
  }

  Step step(std::size_t step) override {
    run(schedule_.batch_at(step), previous_, schedule_.random(Use::second_gradient, step));
    const Tensors at_previous(objective_.gradients().begin(), objective_.gradients().end());
    previous_ = tensors_.convert(working_weights(step), Role::weight, "previous value");
    const Step result = descend(step, at_previous, v_);

    const Program& add = Program::once([](auto v, auto now, auto then) { return now - then + v; });
    const RandomStream random = schedule_.random(Use::own, step);
    for (std::size_t i = 0; i < v_.size(); ++i) {
      objective_.engine().map(add, {v_[i], objective_.gradients()[i], at_previous[i]}, {v_[i]},
                              tensors_.site(i, "gradient", random));
    }
    return result;
  }

  Groups held() override {  // With this, checkpoints work too.
    Groups groups = PlainSolver::held();
    groups.insert({{"previous", previous_}, {"estimate", v_}});
    return groups;
  }

 private:
  Tensors previous_;  // w′
  Tensors v_;
};

int main() try {
  RunSpec spec{.model = "logreg", .data = {.name = "synthetic"}};
  spec.solver.solver = NamedSolver{
      .name = "sarah", .make = make_solver<Sarah>, .recenters = true, .reduces_variance = true};
  spec.solver.learning_rate = 0.5;
  spec.solver.period = 10;
  spec.solver.check_representable = true;
  spec.precision = {
      .format = formats::e4m3, .rounding = Rounding::stoc, .scaling = Scaling::tensor};
  spec.output = {.trace = "sarah.h5", .force = true};

  const double accuracy = run(spec).summary.last_epoch.value().test_accuracy.value();
  fmt::print("test accuracy {:.1f}%\n", 100 * accuracy);
  return accuracy > 0.5 ? 0 : 1;  // Of ten classes.
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
