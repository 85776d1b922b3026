/// \file
/// How a solver's estimate of the gradient becomes a step of the weights.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "halp/numerics/expr.hpp"

namespace halp {

/// A gradient estimate, g = main + offset. The original simulator adds the offset last.
struct Estimate {
  Expr main;      ///< What changes from step to step.
  Expr offset{};  ///< What comes from the centre, if anything.
};

/// An element-wise formula, which works under every solver. A step makes two rounded stores: the
/// new state, in the momentum's format, and then w - step(), which sees that state as it was
/// stored. The default rule is momentum. This one is RMSProp:
///
///     class RmsProp final : public UpdateRule {
///       std::string name() const override { return "rmsprop"; }
///       std::vector<std::string> state_names() const override { return {"mean_square"}; }
///       std::vector<Expr> next_state(const Terms& t) const override {
///         return {0.9 * t.state[0] + 0.1 * t.g * t.g};
///       }
///       Expr step(const Terms& t) const override {
///         return t.alpha * t.g / (sqrt(t.state[0]) + 1e-8);
///       }
///     };
///
/// Give it as SolverOptions::update_rule. examples/custom_update_rule.cpp is a whole program.
class UpdateRule {
 public:
  /// The most tensors of state that a rule may have, and the most coefficients.
  static constexpr std::size_t most = 4;

  /// The symbols of a formula, for one element of one parameter.
  struct Terms {
    Expr g;                               ///< The gradient estimate, clipped, with any penalty.
    Expr alpha;                           ///< The learning rate: multiply the step by it.
    std::array<Expr, most> state;         ///< In the order of state_names(). It starts at zero.
    std::array<Expr, most> coefficients;  ///< What coefficients() gave for this step.
    Estimate parts;                       ///< g in parts, to repeat the original simulator's sums.
    Expr (*op)(const Expr&);              ///< See EstimateTerms::op.
    /// The weight, for step(). Under a bit-centred solver it is δ plus the narrow copy of o.
    Expr w{};
    Expr decay{};  ///< The weight decay, if the rule decouples it; else 0.
    /// The updates so far, with this one. A step that dynamic loss scaling skips is none.
    Expr count{};
  };

  virtual ~UpdateRule() = default;

  /// For traces and checkpoints. A run resumes only under the same name, so put settings in it.
  virtual std::string name() const = 0;
  /// What to subtract from the weight.
  virtual Expr step(const Terms& terms) const = 0;

  /// The tensors that the rule keeps for each parameter, by their names in a checkpoint.
  virtual std::vector<std::string> state_names() const { return {}; }
  /// Their new values.
  virtual std::vector<Expr> next_state(const Terms& /*terms*/) const { return {}; }
  /// Numbers that change with the step, counted from 0, such as Adam's bias corrections. Where α is
  /// inside g, `alpha_ratio` is this step's α over the last one's, and else it is 1.
  virtual std::array<double, most> coefficients(std::size_t /*step*/,
                                                double /*alpha_ratio*/) const {
    return {};
  }
  /// Whether a bit-centred solver may put α inside g, as the HALP paper does, and give 1 as
  /// Terms::alpha. That suits only a rule that is linear in g: Adam would normalise α away.
  virtual bool takes_alpha_in_estimate() const { return false; }
  /// Whether the weight decay is left out of the objective and of g, and comes as Terms::decay.
  virtual bool decouples_weight_decay() const { return false; }
};

}  // namespace halp
