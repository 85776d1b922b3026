/// \file
/// The embedding layer.
#pragma once

#include "halp/nn/layer.hpp"

namespace halp {

/// Looks word ids [steps, sequences] up in a table, giving [steps, sequences, width].
class Embedding final : public Layer {
 public:
  /// Adds `name.weight`, of shape [words, width], drawn from a standard normal distribution.
  Embedding(const std::string& name, Parameters& parameters, std::size_t words, std::size_t width);

 private:
  Value output(Pass& pass, const Value& x) override;
  Value input_gradient(Pass& pass, const Value& dy) override;

  Slot table_;
  Value ids_;
};

}  // namespace halp
