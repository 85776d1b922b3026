/// \file
/// A part of a network that is not trained.
#pragma once

#include "halp/nn/layer.hpp"

namespace halp {

/// The first layers of a network, made while its Parameters were frozen. In every kind of pass they
/// run under one policy and use their running statistics, so their output is a constant.
class Frozen final : public Layer {
 public:
  /// Takes over `trunk`, which uses the model's first buffers, `buffers`, and gives `features`
  /// numbers for each example.
  Frozen(std::string name, Sequential trunk, std::span<const Parameter> buffers,
         std::size_t features, PrecisionPolicy policy);

  void list_names(std::vector<std::string>& names) const override;

 private:
  Value output(Pass& pass, const Value& x) override;
  Value input_gradient(Pass& /*pass*/, const Value& /*dy*/) override { return {}; }
  Tensor features(Pass& pass, const Value& x);

  Sequential trunk_;
  std::vector<Tensor> buffers_;
  std::vector<std::string> buffer_names_;
  std::size_t features_;
  PrecisionPolicy policy_;
  std::optional<Pass> inner_;
};

}  // namespace halp
