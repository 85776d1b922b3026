#include "update_rules.hpp"

namespace halp {
namespace {

/// v = ρv + g, then w -= αv.
class Momentum final : public UpdateRule {
 public:
  explicit Momentum(double rho) : rho_(rho) {}

  std::string name() const override { return "momentum"; }
  bool takes_alpha_in_estimate() const override { return true; }
  std::vector<std::string> state_names() const override {
    return std::vector<std::string>(rho_ != 0 ? 1 : 0, "momentum");
  }
  // Where v contains α, a step with a new α exchanges the old one for it.
  std::array<double, most> coefficients(std::size_t /*step*/, double alpha_ratio) const override {
    return {rho_ * alpha_ratio};
  }
  std::vector<Expr> next_state(const Terms& t) const override {
    const Expr sum = t.op(t.coefficients[0] * t.state[0]) + t.parts.main;
    return {t.parts.offset.is_zero() ? sum : t.op(sum) + t.parts.offset};
  }
  Expr step(const Terms& t) const override {
    return t.alpha * (rho_ != 0 ? t.state[0] : t.op(t.g));
  }

 private:
  double rho_;
};

/// w -= α(m̂ / (√v̂ + ε) + λw), where m̂ and v̂ are Adam's running means of g and g².
///
/// PyTorch keeps m and v, and corrects them for their start at zero when it uses them. This keeps
/// m̂ and √v̂, which is the same algebra. But both have the size of g from the first step on, so they
/// fit a format in which g does. v starts at g²/1000, and needs twice the range of exponents.
class AdamW final : public UpdateRule {
 public:
  explicit AdamW(const AdamOptions& options) : options_(options) {}

  std::string name() const override { return "adamw"; }
  bool decouples_weight_decay() const override { return true; }
  std::vector<std::string> state_names() const override { return {"mean", "root_mean_square"}; }

  std::vector<Expr> next_state(const Terms& t) const override {
    const Expr& root = t.state[1];
    return {running_mean(t.state[0], t.g, options_.beta1, t.count),
            sqrt(running_mean(root * root, t.g * t.g, options_.beta2, t.count))};
  }

  // Where rounding has made √v̂ zero and left m̂, the step would be m̂/ε: a million times too long.
  // |m̂| then stands in for it, which gives the length of Adam's first step.
  Expr step(const Terms& t) const override {
    const Expr& mean = t.state[0];
    const Expr root = select(t.state[1], t.state[1], abs(mean));
    return t.alpha * (mean / (root + options_.epsilon) + t.decay * t.w);
  }

 private:
  /// The corrected mean goes (1 - β)/(1 - βⁿ) of the way to its nth term.
  static Expr running_mean(const Expr& mean, const Expr& term, double beta, const Expr& n) {
    if (beta == 0) return term;
    return mean + (term - mean) * ((beta - 1) / expm1(n * math::log(beta)));
  }

  AdamOptions options_;
};

}  // namespace

std::shared_ptr<const UpdateRule> make_update_rule(const SolverOptions& options) {
  if (options.update_rule) return options.update_rule;
  if (options.optimizer == Optimizer::adamw) return std::make_shared<AdamW>(options.adam);
  return std::make_shared<Momentum>(options.momentum);
}

}  // namespace halp
