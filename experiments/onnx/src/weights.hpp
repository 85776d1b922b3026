// Which of a file's tensors are weights. ONNX itself does not tell them from constants.
#pragma once

#include "lowering.hpp"

namespace halp::onnx {

struct Weights {
  Parameters parameters{0};
  std::map<std::string, graph::Weight> by_tensor{};
  /// Those that are trained though nothing shows that they are parameters.
  std::vector<std::string> doubtful{};
  /// Those that an exporter has computed from a module's parameters.
  std::vector<std::string> folded{};
};

/// The weights that the output needs. Those that a name in `frozen` covers are buffers.
Weights find_weights(const File& file, const Lowering& lowering,
                     std::span<const std::string> frozen);

/// The layers, and the weights that none of them covers. The list begins and ends with the first
/// and the last layer that has weights, which `--layer` knows as `first` and `last`.
std::vector<std::string> layer_names(const Lowering& lowering, const Weights& weights);

}  // namespace halp::onnx
