/// \file
/// A network with its parameters and its loss.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "halp/emu/float_environment.hpp"
#include "halp/nn/layer.hpp"
#include "halp/nn/loss.hpp"

namespace halp {

/// How a model did on some examples.
struct Score {
  double loss = 0;                 ///< The mean loss.
  std::optional<double> accuracy;  ///< From 0 to 1, if it was asked for and the loss has one.
};

/// A Score whose numbers are yet to be read from the device.
struct PendingScore {
  PendingScalars::Entry loss;   ///< The mean loss.
  PendingScalars::Entry right;  ///< The targets that were got right, if the loss counts them,
  double count = 1;             ///< out of this many.

  /// The score.
  Score read(PendingScalars& pending) const {
    if (right.count == 0) return {pending.read(loss), std::nullopt};
    return {pending.read(loss), in_default_environment(std::divides(), pending.read(right), count)};
  }
};

/// What a run of a model is to find, beside the loss.
struct Wanted {
  bool gradients = true;  ///< The parameters' gradients, which are left in the Pass.
  bool accuracy = false;  ///< The accuracy. Asking for it changes no other result.
};

/// A network, its parameters and its loss.
class Model {
 public:
  /// Takes all three over.
  Model(Parameters parameters, Sequential network, std::unique_ptr<Loss> loss)
      : parameters_(std::move(parameters)), network_(std::move(network)), loss_(std::move(loss)) {}

  /// The trainable tensors.
  std::span<const Parameter> parameters() const { return parameters_.list(); }
  /// The tensors that are not trained: running statistics, and frozen weights.
  std::span<const Parameter> buffers() const { return parameters_.buffers(); }

  /// The names that a LayerPrecision can cover, in order from `input_layer` to `loss_layer`.
  std::vector<std::string> layer_names() const;

  /// The position of the first layer's weights, if that is a Linear one and they are trained.
  std::optional<std::size_t> linear_parameter() const;

  /// Runs a batch through a pass that has just begun.
  Score run(Pass& pass, const Batch& batch, Wanted wanted = {});
  /// The same, without waiting for the device.
  PendingScore start(Pass& pass, const Batch& batch, PendingScalars& pending, Wanted wanted = {});
  /// The network's output, in a pass that has just begun. The batch needs no targets.
  Tensor output(Pass& pass, const Batch& batch);

 private:
  Value forward(Pass& pass, const Batch& batch);

  Parameters parameters_;
  Sequential network_;
  std::unique_ptr<Loss> loss_;
};

/// \throws InputError, with all the names, unless `prefix` covers one of them.
void require_layer(std::string_view prefix, std::span<const std::string> names);

}  // namespace halp
