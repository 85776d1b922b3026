/// \file
/// Layers that send their input down two branches and join the results.
#pragma once

#include "halp/nn/layer.hpp"

namespace halp {

/// y = left(x) + right(x). With an empty right branch, this is a plain residual connection.
class Residual final : public Layer {
 public:
  /// Takes both branches over.
  Residual(std::string name, Sequential left, Sequential right = {})
      : Layer(std::move(name)), left_(std::move(left)), right_(std::move(right)) {}

  void list_names(std::vector<std::string>& names) const override;

 private:
  Value output(Pass& pass, const Value& x) override;
  Value input_gradient(Pass& pass, const Value& dy) override;

  Sequential left_;
  Sequential right_;
};

/// y = left(x) ⊙ right(x), element by element, as in a gated unit.
class Product final : public Layer {
 public:
  /// Takes both branches over.
  Product(std::string name, Sequential left, Sequential right)
      : Layer(std::move(name)), left_(std::move(left)), right_(std::move(right)) {}

  void list_names(std::vector<std::string>& names) const override;

 private:
  Value output(Pass& pass, const Value& x) override;
  Value input_gradient(Pass& pass, const Value& dy) override;

  Sequential left_;
  Sequential right_;
  Value left_output_;
  Value right_output_;
};

}  // namespace halp
