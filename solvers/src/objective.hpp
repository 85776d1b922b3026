// The function that solvers minimise, and the ways of evaluating it that they share.
#pragma once

#include <functional>
#include <vector>

#include "audience.hpp"
#include "halp/solvers/options.hpp"

namespace halp {

/// One tensor for each parameter. Weights, and their centres and deltas, go on with one for each
/// buffer.
using Tensors = std::vector<Tensor>;

/// What random bits are for. With a step and a tensor, this keys a stream that nothing else uses.
enum class Use : std::uint8_t {
  initial,
  order,
  gradient,
  second_gradient,
  update,
  center_pass,
  center_copy,
  full_gradient,
  offset,
  evaluation,
  training_evaluation,
  master_copy,
};

/// How a solver holds one tensor for each parameter: as a role is held there, or in one precision.
struct Holding {
  Holding(Role held) : role(held) {}  // NOLINT(google-explicit-constructor)
  explicit Holding(const Format& wide, Contents kind = Contents::values)
      : format(wide), contents(kind) {}

  std::optional<Role> role;
  Format format;
  Contents contents = Contents::values;
};

class Objective {
 public:
  Objective(const Problem& problem, const SolverOptions& options, Audience audience)
      : problem_(problem),
        options_(options),
        audience_(audience),
        pass_(problem.engine),
        ledger_(problem.engine.backend()) {}

  const Problem& problem() const { return problem_; }
  const Audience& audience() const { return audience_; }
  Engine& engine() const { return problem_.engine; }
  /// Where scores and norms wait to be read back. train() clears it between steps.
  Ledger& ledger() { return ledger_; }
  const SolverOptions& options() const { return options_; }
  const PrecisionPolicy& policy() const { return options_.precision; }
  std::size_t batches() const { return problem_.train.size(); }
  /// How many of the weights are parameters.
  std::size_t trained() const { return problem_.model.parameters().size(); }
  /// The parameter, or after those the buffer, at this position.
  const Parameter& describe(std::size_t index) const {
    const Model& model = problem_.model;
    return index < trained() ? model.parameters()[index] : model.buffers()[index - trained()];
  }
  /// T.
  std::size_t period() const { return options_.period > 0 ? options_.period : batches(); }
  /// α at a step.
  double learning_rate(std::size_t step) const {
    return learning_rate_at(options_, step / batches());
  }

  RandomStream random(Use use, std::size_t step) const {
    return RandomStream(options_.seed).fork(static_cast<std::uint64_t>(use)).fork(step);
  }
  /// The store of `what` for one parameter or buffer.
  Site site(std::size_t index, std::string_view what, RandomStream random = RandomStream()) const {
    return {describe(index).name, what, random.fork(index)};
  }

  /// The training batch that a step takes.
  std::size_t batch_at(std::size_t step);

  /// The holding of tensors that only the update touches: with master weights wide, and else
  /// `role`.
  Holding master_or(Role role) const {
    return policy().master_weights ? Holding(policy().center, Contents::master) : role;
  }
  /// A tensor for the parameter or buffer at this position, whose elements are yet to be stored.
  Tensor empty(std::size_t index, const Holding& holding) const;
  Tensors initial_weights(const Holding& holding) const;
  /// Zeros in the shapes of the first `count` weights.
  Tensors zeros(const Holding& holding, std::size_t count) const;
  Tensors convert(const Tensors& tensors, const Holding& holding, std::string_view what,
                  RandomStream random = RandomStream()) const;

  /// ‖a + sign·b‖², or ‖a‖² without b, over the parameters alone.
  double squared_norm(const Tensors& a, double sign = 0, const Tensors& b = {}) {
    return ledger_.read(post_squared_norm(a, sign, b));
  }
  /// ‖w + delta‖², if the regulariser needs it.
  Ledger::Entry post_squared_weights(const Tensors& w, const Tensors& delta = {}) {
    return options_.weight_decay == 0 ? Ledger::Entry() : post_squared_norm(w, 1, delta);
  }
  /// ½λ‖w‖².
  double regularizer(Ledger::Entry squared_weights) {
    return options_.weight_decay / 2 * ledger_.read(squared_weights);
  }
  double regularizer(const Tensors& w) { return regularizer(post_squared_weights(w)); }

  /// Weights, or their deltas, and any copies of their centres, as a pass takes them.
  PassState state(Purpose purpose, const Tensors& w, const Tensors& centers = {}) const;
  /// Runs a training batch forward and back. gradients() then holds the result.
  PendingScore run(std::size_t batch, Pass::Kind kind, const PrecisionPolicy& policy,
                   const PassState& state, RandomStream random, CenterRecord* record = nullptr,
                   bool accuracy = false);
  std::span<const Tensor> gradients() const { return pass_.gradients(); }

  /// The mean loss and its gradient, without the regulariser.
  struct Mean {
    double loss;
    Tensors gradient;
  };
  /// The mean over the training batches of what `run_batch` finds by calling run(), summed in
  /// `holding`. Batches weigh as much as their targets, or else all the same.
  Mean mean(const std::function<PendingScore(std::size_t batch)>& run_batch, const Holding& holding,
            bool by_targets, RandomStream random = RandomStream());
  /// The same for a recentering, weighted as the options say. Observers follow it.
  Mean full_pass(const std::function<PendingScore(std::size_t batch)>& run_batch,
                 const Holding& holding, RandomStream random = RandomStream());

  /// The norm of the regularised objective's gradient at w, wholly in fp64.
  double exact_gradient_norm(const Tensors& w);
  /// The score on some batches, regulariser included.
  Score evaluate(std::span<const Batch> batches, const Tensors& w, const PrecisionPolicy& policy,
                 RandomStream random);

  /// Where a Monitor listens in.
  struct Taps {
    std::function<void()> before_mean;
    std::function<void(const Tensors& gradient)> after_mean;
    Tensors* directions = nullptr;  // If set, an update appends each parameter's d, in fp64.
  } taps;

 private:
  std::pair<Precision, Contents> storage(std::size_t index, const Holding& holding) const;
  Ledger::Entry post_squared_norm(const Tensors& a, double sign, const Tensors& b);

  Problem problem_;
  const SolverOptions& options_;
  Audience audience_;
  Pass pass_;
  Ledger ledger_;
  std::vector<std::size_t> order_;
  std::optional<std::size_t> order_epoch_;
};

}  // namespace halp
