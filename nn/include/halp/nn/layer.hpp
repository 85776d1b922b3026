/// \file
/// The base of all layers.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "halp/emu/float_environment.hpp"
#include "halp/nn/parameters.hpp"
#include "halp/numerics/pass.hpp"

namespace halp {

/// A differentiable step of a model. Its two methods are ordinary back-propagation, written with
/// the primitives of Pass. That gives it every precision, device and solver, HALP included.
class Layer {
 public:
  /// A layer that error messages know by this name.
  explicit Layer(std::string name) : name_(std::move(name)) {}
  Layer(Layer&&) = default;  ///< A layer may be moved, but not during a pass.
  virtual ~Layer() = default;

  /// The output for input `x`.
  Value forward(Pass& pass, const Value& x) {
    const DefaultFloatEnvironment environment;
    pass.enter(name_, Role::activation);
    return output(pass, x);
  }

  /// From the loss's gradient `dy` at the output of the last forward(), adds to the parameters'
  /// gradients, and returns that at the input. It may return no value if the input does not move.
  Value backward(Pass& pass, const Value& dy) {
    const DefaultFloatEnvironment environment;
    pass.enter(name_, Role::gradient);
    return input_gradient(pass, dy);
  }

  /// The name.
  const std::string& name() const { return name_; }
  /// Appends the names of any layers within it, and then its own.
  virtual void list_names(std::vector<std::string>& names) const { names.push_back(name_); }

 private:
  /// Does the work of forward(), and keeps the values that input_gradient() will need.
  virtual Value output(Pass& pass, const Value& x) = 0;
  /// Does the work of backward().
  virtual Value input_gradient(Pass& pass, const Value& dy) = 0;

  std::string name_;
};

/// Layers, one after another.
class Sequential final : public Layer {
 public:
  /// No layers yet: the identity.
  Sequential() : Layer("model") {}

  /// Appends a layer of type `L`, made from these arguments.
  template <class L, class... Arguments>
  Sequential& add(Arguments&&... arguments) {
    layers_.push_back(std::make_unique<L>(std::forward<Arguments>(arguments)...));
    return *this;
  }

  /// The first layer, or null.
  Layer* front() const { return layers_.empty() ? nullptr : layers_.front().get(); }

  /// Appends its layers' names alone, as it stores nothing itself.
  void list_names(std::vector<std::string>& names) const override {
    for (const auto& layer : layers_) layer->list_names(names);
  }

 private:
  Value output(Pass& pass, const Value& x) override;
  Value input_gradient(Pass& pass, const Value& dy) override;

  std::vector<std::unique_ptr<Layer>> layers_;
};

}  // namespace halp
