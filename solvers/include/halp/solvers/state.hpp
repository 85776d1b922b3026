/// \file
/// What a solver holds, taken to the host: to continue a run, or to start another from it.
#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "halp/solvers/finite_sum.hpp"

namespace halp {

/// A tensor to the bit. Its numbers are `elements` times 2^`scale`.
struct SavedTensor {
  Shape shape;                   ///< The dimensions.
  std::vector<double> elements;  ///< Values of the tensor's format.
  int scale = 0;                 ///< The exponent of the scale.

  /// Its numbers, times `factor`.
  std::vector<double> values(double factor = 1) const;
  /// Tensors are equal when all their fields are.
  bool operator==(const SavedTensor&) const = default;
};

/// Tensors, by the name of their parameter or buffer.
using SavedTensors = std::map<std::string, SavedTensor>;

/// All that a solver needs to go on from the end of an epoch. Random bits and the order of batches
/// are functions of the step, and centre caches of the centre, so none of them is here.
struct SolverState {
  std::size_t epochs = 0;  ///< The epochs that were completed.
  /// What the momenta contain: under a bit-centred solver the last step's α, and else 1.
  double momentum_factor = 1;
  /// "weights" (or their centre) and "momentum", and what else the solver has: "delta", "snapshot",
  /// "full_gradient", the integer "codes" of fixed point, and "numbers", which has the keys of
  /// Summary::numbers.
  std::map<std::string, SavedTensors> groups;

  /// States are equal when all their fields are.
  bool operator==(const SolverState&) const = default;
};

/// Values from which any solver can start, in any format. They are rounded as initial values are.
struct WarmStart {
  SavedTensors weights;  ///< Every parameter and buffer.
  SavedTensors momenta;  ///< As SGD holds them, without α. One that is missing starts at zero.
};

/// Where a run begins: at the model's initial values, where the same run left off, or at epoch 0
/// with other values.
using Start = std::variant<std::monostate, SolverState, WarmStart>;

/// The weights, any delta added in, and the momenta of a state.
WarmStart to_warm_start(SolverState state);

/// \throws InputError naming a tensor that only one of the two has, or that differs in shape.
void require_fitting(const WarmStart& start, const FiniteSum& sum);

}  // namespace halp
