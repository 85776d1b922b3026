// A file with its weights, as a function from a batch to its outputs.
#pragma once

#include "halp/experiments/onnx_model.hpp"
#include "weights.hpp"

namespace halp {

struct OnnxModel::Source {
  Source(onnx::File parsed, std::string name, std::size_t limit);

  onnx::File file;
  onnx::Lowering lowering;
  onnx::FileInput input;
  std::string label;
  std::size_t most_numbers;
};

namespace onnx {

class Network {
 public:
  Network(std::shared_ptr<const OnnxModel::Source> source,
          std::map<std::string, graph::Weight> weights)
      : source_(std::move(source)), weights_(std::move(weights)) {}

  graph::Input input_kind() const;
  /// The batch size that is written into the file, or 0 if that is left open.
  std::size_t exported_batch() const;
  /// The output for a batch x, which is laid out as the file takes it.
  Node lower(Context& context, const Node& x) const;

  /// One batch in fp64, in training if there is a gradient `dy`, and else in evaluation.
  OnnxProbe run(const Parameters& parameters, const Dims& dims, std::span<const double> x,
                std::optional<std::span<const double>> dy = std::nullopt) const;
  /// For a file of one batch size: whether at another each example still gets its own output.
  /// Ids stay below `vocabulary`.
  bool stretches(const Parameters& parameters, const Dims& example, std::size_t vocabulary) const;

 private:
  std::shared_ptr<const OnnxModel::Source> source_;
  std::map<std::string, graph::Weight> weights_;
};

/// A batch of `count` such examples.
inline Dims batch_of(std::size_t count, Dims example) {
  example.insert(example.begin(), count);
  return example;
}

}  // namespace onnx
}  // namespace halp
