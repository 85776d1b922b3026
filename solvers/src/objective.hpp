// The function that solvers minimise, and the ways of evaluating it that they share.
#pragma once

#include <functional>
#include <vector>

#include "halp/solvers/options.hpp"

namespace halp {

/// One tensor for each parameter.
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
};

class Objective {
 public:
  Objective(const Problem& problem, const SolverOptions& options)
      : problem_(problem), options_(options), pass_(problem.engine) {}

  Engine& engine() const { return problem_.engine; }
  const SolverOptions& options() const { return options_; }
  const PrecisionPolicy& policy() const { return options_.precision; }
  std::size_t batches() const { return problem_.train.size(); }
  /// T.
  std::size_t period() const { return options_.period > 0 ? options_.period : batches(); }

  RandomStream random(Use use, std::size_t step) const {
    return RandomStream(options_.seed).fork(static_cast<std::uint64_t>(use)).fork(step);
  }
  /// The store of `what` for one parameter.
  Site site(std::size_t parameter, std::string_view what,
            RandomStream random = RandomStream()) const {
    return {problem_.model.parameters()[parameter].name, what, random.fork(parameter)};
  }

  /// The training batch that a step takes.
  std::size_t batch_at(std::size_t step);

  Tensors initial_weights(const Precision& precision) const;
  Tensors zeros(const Precision& precision) const;
  Tensors convert(const Tensors& tensors, const Precision& precision, std::string_view what,
                  RandomStream random = RandomStream()) const;

  /// ‖a + sign·b‖², or ‖a‖² without b.
  double squared_norm(const Tensors& a, double sign = 0, const Tensors& b = {}) const;
  /// ½λ‖w + delta‖².
  double regularizer(const Tensors& w, const Tensors& delta = {}) const;

  /// Runs a training batch forward and back. gradients() then holds the result.
  Score run(std::size_t batch, Pass::Kind kind, const PrecisionPolicy& policy,
            const PassState& state, RandomStream random, CenterRecord* record = nullptr,
            bool accuracy = false);
  std::span<const Tensor> gradients() const { return pass_.gradients(); }

  /// The mean loss and its gradient, without the regulariser.
  struct Mean {
    double loss;
    Tensors gradient;
  };
  /// The mean over the training batches of what `run_batch` finds by calling run(), summed in
  /// `precision`. Batches weigh as much as their targets, or else all the same.
  Mean mean(const std::function<Score(std::size_t batch)>& run_batch, const Precision& precision,
            bool by_targets, RandomStream random = RandomStream());

  /// The norm of the regularised objective's gradient at w, wholly in fp64.
  double exact_gradient_norm(const Tensors& w);
  /// The score on the test batches, regulariser included, if there are any.
  std::optional<Score> test(const Tensors& w, const PrecisionPolicy& policy, RandomStream random);

 private:
  Problem problem_;
  const SolverOptions& options_;
  Pass pass_;
  std::vector<std::size_t> order_;
  std::optional<std::size_t> order_epoch_;
};

}  // namespace halp
