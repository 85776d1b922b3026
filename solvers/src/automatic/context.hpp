// What all the parts of minimize() share.
#pragma once

#include "automatic/vectors.hpp"
#include "halp/solvers/objective.hpp"

namespace halp::automatic {

/// A Vector holds all the parameters, end to end.
class Context {
 public:
  Context(Engine& engine, const FiniteSum& sum, const SolverOptions& options,
          ObserverList observers);

  Engine& engine() const { return objective.engine(); }
  const FiniteSum& sum() const { return objective.sum(); }
  const SolverOptions& options() const { return objective.options(); }
  const Automatic& choices() const { return *options().automatic; }

  /// The length of a Vector.
  std::size_t size() const { return starts_.back(); }
  /// One parameter's part of a Vector.
  template <class V>
  auto part(V& all, std::size_t parameter) const {
    return std::span(all).subspan(starts_[parameter], starts_[parameter + 1] - starts_[parameter]);
  }
  /// The part of all training examples that a batch holds.
  double share(std::size_t batch) const { return sum().batches()[batch].count / examples; }
  /// A stream that nothing else has had.
  RandomStream fresh_bits() { return objective.schedule().random(Use::own, streams_++); }

  /// A Vector, rounded to a rule. Messages call its tensors `what`.
  Tensors upload(const Vector& all, const StorageRule& rule, std::string_view what);
  Vector download(std::span<const Tensor> tensors) const;

  /// While this lives, every tensor must be in the working format, if the options ask for that.
  Engine::Check check_steps() const {
    return {engine(), options().check_representable ? &options().precision : nullptr};
  }
  /// Counts wide work that prepares the examples.
  void count_setup(double passes, double multiply_adds);

  Objective objective;
  Vector penalties;  // λ, for each weight.
  double examples = 0;
  Work work;

 private:
  std::vector<std::size_t> starts_{0};
  std::size_t streams_ = 0;
};

}  // namespace halp::automatic
