/// \file
/// Making one tensor for each parameter of a FiniteSum.
#pragma once

#include "halp/solvers/finite_sum.hpp"

namespace halp {

/// One tensor for each parameter. Weights, and their centres and deltas, go on with one for each
/// buffer.
using Tensors = std::vector<Tensor>;

/// The precision of each of some Tensors: that of a role in its layer, or one format for all.
struct StorageRule {
  /// As the policy stores this role.
  StorageRule(Role held) : role(held) {}  // NOLINT(google-explicit-constructor)
  /// In this format, rounded to nearest.
  explicit StorageRule(const Format& wide, Contents kind = Contents::values)
      : format(wide), contents(kind) {}

  std::optional<Role> role;              ///< If it is set, the other two are not used.
  Format format;                         ///< The one format.
  Contents contents = Contents::values;  ///< What the representability check takes them for.
};

/// Makes Tensors. A position counts through the parameters and then the buffers.
class ParameterTensors {
 public:
  /// All three must outlive it. Initial values are rounded with `initial`.
  ParameterTensors(Engine& engine, const FiniteSum& sum, const PrecisionPolicy& policy,
                   RandomStream initial)
      : engine_(engine), sum_(sum), policy_(policy), initial_(initial) {}

  /// How many parameters there are.
  std::size_t trained() const { return sum_.parameters().size(); }
  /// The parameter or buffer at a position.
  const Parameter& describe(std::size_t index) const {
    return index < trained() ? sum_.parameters()[index] : sum_.buffers()[index - trained()];
  }
  /// Names a store for it, such as "linear.weight delta", and gives that a stream of its own.
  Site site(std::size_t index, std::string_view what, RandomStream random = RandomStream()) const {
    return {describe(index).name, what, random.fork(index)};
  }
  /// The rule for tensors that only the update touches: wide with master weights, else `role`.
  StorageRule master_or(Role role) const {
    return policy_.master_weights ? StorageRule(policy_.center, Contents::master) : role;
  }

  /// A tensor for one position, whose elements are yet to be stored.
  Tensor empty(std::size_t index, const StorageRule& rule) const;
  /// The initial values of all parameters and buffers.
  Tensors initial_weights(const StorageRule& rule) const;
  /// Zeros for the first `count` positions.
  Tensors zeros(const StorageRule& rule, std::size_t count) const;
  /// Rounded copies, which messages and traces call `what`.
  Tensors convert(std::span<const Tensor> tensors, const StorageRule& rule, std::string_view what,
                  RandomStream random = RandomStream()) const;

 private:
  std::pair<Precision, Contents> storage(std::size_t index, const StorageRule& rule) const;

  Engine& engine_;
  const FiniteSum& sum_;
  const PrecisionPolicy& policy_;
  RandomStream initial_;
};

}  // namespace halp
