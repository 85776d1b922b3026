// A new update rule, Adam, with its moments and everything else in 8 bits.
// It writes adam.h5, which `halp inspect` reads.
#include <fmt/format.h>

#include <cmath>

#include "halp/experiments/run.hpp"

using namespace halp;

/// m = β₁m + (1 - β₁)g and v = β₂v + (1 - β₂)g², then w -= α·m̂ / (√v̂ + ε).
class Adam final : public UpdateRule {
  static constexpr double beta1 = 0.9;
  static constexpr double beta2 = 0.99;

  std::string name() const override { return "adam"; }
  // It keeps √v, as v itself would need twice the exponent range of g.
  std::vector<std::string> state_names() const override { return {"mean", "root_mean_square"}; }

  std::vector<Expr> next_state(const Terms& t) const override {
    const Expr& m = t.state[0];
    const Expr& root = t.state[1];
    return {beta1 * m + (1 - beta1) * t.g, sqrt(beta2 * root * root + (1 - beta2) * t.g * t.g)};
  }

  // The corrections for starting at zero.
  std::array<double, most> coefficients(std::size_t step, double /*alpha_ratio*/) const override {
    const auto count = static_cast<double>(step + 1);
    return {1 - std::pow(beta1, count), std::sqrt(1 - std::pow(beta2, count))};
  }

  Expr step(const Terms& t) const override {
    return t.alpha * (t.state[0] / t.coefficients[0]) / (t.state[1] / t.coefficients[1] + 1e-8);
  }
};

int main() try {
  RunSpec spec{.model = "logreg", .data = {.name = "synthetic"}};
  spec.solver.solver = "halp";
  spec.solver.update_rule = std::make_shared<Adam>();
  spec.solver.epochs = 20;
  spec.solver.weight_decay = 0.01;
  spec.solver.check_representable = spec.solver.full_gradient_norm = true;
  spec.precision = {.format = formats::e4m3, .rounding = Rounding::stoc};
  spec.output = {.trace = "adam.h5", .force = true};

  const EpochEvent last = run(spec).summary.last_epoch.value();
  fmt::print("test accuracy {:.1f}%, gradient norm {:.1e}\n", 100 * last.test_accuracy.value(),
             last.full_grad_norm.value());
  return last.full_grad_norm < 0.01 ? 0 : 1;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
