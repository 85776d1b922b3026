// The weights of a solver without a centre: in the working formats, or master weights.
#pragma once

#include "objective.hpp"

namespace halp {

class Weights {
 public:
  explicit Weights(const Objective& objective)
      : objective_(objective),
        held_(objective.initial_weights(objective.master_or(Role::weight))) {}

  /// What the update moves.
  Tensors& held() { return held_; }
  const Tensors& held() const { return held_; }

  /// What the passes of a step see. Master weights are rounded anew for each; their buffers, which
  /// the pass itself moves, stay wide.
  const Tensors& working(std::size_t step) {
    if (!objective_.policy().master_weights) return held_;
    const RandomStream random = objective_.random(Use::master_copy, step);
    copies_ = held_;
    for (std::size_t i = 0; i < objective_.trained(); ++i) {
      const Precision precision = objective_.policy().at(objective_.describe(i).name, Role::weight);
      copies_[i] =
          objective_.engine().convert(held_[i], precision, objective_.site(i, "weight", random));
    }
    return copies_;
  }

  /// Master weights are evaluated as a centre is.
  PrecisionPolicy evaluation_policy() const {
    const PrecisionPolicy& policy = objective_.policy();
    return policy.master_weights ? policy.at_center() : policy;
  }

 private:
  const Objective& objective_;
  Tensors held_;
  Tensors copies_;
};

}  // namespace halp
