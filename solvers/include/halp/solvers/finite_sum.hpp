/// \file
/// What a solver minimises: the mean of one loss for each batch.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "halp/nn/model.hpp"

namespace halp {

/// f(w), the mean over the batches of fᵢ(w), with its gradient. It is written once, with the
/// primitives of Pass, and so runs in every format, on every device and under every solver.
///
/// For fᵢ(w) = ½‖w - xᵢ‖², with xᵢ as the batch's inputs:
///
///     PendingScore evaluate(Pass& pass, const Batch& batch, PendingScalars& pending,
///                           Wanted) const override {
///       const Kernel& f = Kernel::once([](auto w, auto x) {
///         return std::array{total((w - x) * (w - x) / 2), w - x};
///       });
///       const Value x = pass.input(batch.inputs);
///       pass.enter("loss", Role::gradient);
///       const auto [loss, gradient] = pass.map<2>(f, {pass.parameter({0}), x});
///       pass.add_gradient({0}, pass.scale_gradient(gradient));
///       return {pass.post(loss, pending)};
///     }
///
/// examples/custom_objective.cpp is a whole program.
class FiniteSum {
 public:
  virtual ~FiniteSum() = default;

  /// The tensors of w. In a Pass, the one at position k is `parameter({k})`.
  virtual std::span<const Parameter> parameters() const = 0;
  /// One epoch. In the mean, each weighs as much as its Batch::count.
  virtual std::span<const Batch> batches() const = 0;
  /// Finds a batch's loss in a pass that has just begun and, if they are wanted, adds to the
  /// gradient of every parameter. Which calls it makes may depend on shapes, but not on values.
  virtual PendingScore evaluate(Pass& pass, const Batch& batch, PendingScalars& pending,
                                Wanted wanted) const = 0;

  /// Tensors that are not trained, such as running statistics.
  virtual std::span<const Parameter> buffers() const { return {}; }
  /// Batches to evaluate after each epoch.
  virtual std::span<const Batch> test_batches() const { return {}; }
  /// The names that a LayerPrecision may cover, such as those given to Pass::enter.
  virtual std::vector<std::string> layer_names() const {
    return {std::string(input_layer), std::string(loss_layer)};
  }
  /// The position of a parameter W, [outputs, features], if f sees both it and a batch's inputs X
  /// only through X·Wᵀ. minimize() may then round X in a basis of its own choice.
  virtual std::optional<std::size_t> linear_parameter() const { return std::nullopt; }
};

/// The FiniteSum of a model on its data. All that it refers to must outlive it.
struct Problem final : FiniteSum {
  /// `held_out` may be empty.
  Problem(Engine& on, Model& trained, std::span<const Batch> epoch, std::span<const Batch> held_out)
      : engine(on), model(trained), train(epoch), test(held_out) {}

  std::span<const Parameter> parameters() const override { return model.parameters(); }
  std::span<const Parameter> buffers() const override { return model.buffers(); }
  std::span<const Batch> batches() const override { return train; }
  std::span<const Batch> test_batches() const override { return test; }
  std::vector<std::string> layer_names() const override { return model.layer_names(); }
  std::optional<std::size_t> linear_parameter() const override { return model.linear_parameter(); }
  PendingScore evaluate(Pass& pass, const Batch& batch, PendingScalars& pending,
                        Wanted wanted) const override {
    return model.start(pass, batch, pending, wanted);
  }

  Engine& engine;                ///< Holds the batches, and does the work.
  Model& model;                  ///< What to train.
  std::span<const Batch> train;  ///< One epoch.
  std::span<const Batch> test;   ///< Evaluated after each epoch.
};

}  // namespace halp
