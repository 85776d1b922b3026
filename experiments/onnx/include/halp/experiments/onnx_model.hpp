/// \file
/// A user's model, from an ONNX file.
///
///     const OnnxModel file("net.onnx");
///     Model model = file.fit({.example = {3, 32, 32}, .batch_sizes = {100}}).model;
///
/// It has one input, whose first axis counts the examples. Its first output is the one that counts.
#pragma once

#include <filesystem>

#include "halp/nn/graph.hpp"
#include "halp/nn/models.hpp"

namespace halp {

/// The data on which an OnnxModel is to run.
struct OnnxTask {
  graph::Dims example;  ///< One input, as the data has it.
  /// Whether that is known to be an image's height, width and channels.
  bool channels_last = false;
  graph::Dims target{};  ///< One example's targets. A single one has no dimensions.
  /// For classes the loss is PyTorch's `cross_entropy`, and for numbers its `mse_loss`.
  Prediction prediction = Prediction::classes;
  std::vector<std::size_t> batch_sizes{};       ///< Those of training. There must be one at least.
  std::vector<std::size_t> test_batch_sizes{};  ///< Those of evaluation.
  std::vector<std::string> frozen{};  ///< Weights not to train, or the layers that hold them.
  std::size_t classes = 0;            ///< How many the targets have, which the model must have too.
  std::pair<double, double> ids{};    ///< If the inputs are ids: the least and the greatest.
};

/// An OnnxModel that is ready to train.
struct FittedModel {
  /// Its output has a row for each target class, or for each example's numbers.
  Model model;
  /// That output for one example, and the way back to the file's own order.
  Layout output;
  std::vector<std::string> notes;     ///< What is trained, and what stays as it is.
  std::vector<std::string> warnings;  ///< What the user may not have meant.
};

/// What one batch makes of a model in fp64, for comparing it with the module that it came from.
/// Dropout scales as it does in training, but drops nothing.
struct OnnxProbe {
  using Named = std::map<std::string, std::vector<double>>;  ///< Tensors by name.

  std::vector<double> evaluation;  ///< The output in evaluation.
  std::vector<double> training;    ///< The output in training.
  Named gradients;                 ///< Those of the weights that are trained.
  Named buffers;                   ///< The other weights, after the pass in training.
};

/// Whether a name for `--model` is the path of an ONNX file.
bool is_onnx_file(std::string_view name);

/// A model whose operators are all supported. Copies share it. Every fault is an InputError.
class OnnxModel {
 public:
  /// Reads a file, and any external data in its folder.
  explicit OnnxModel(const std::filesystem::path& path);
  /// Reads the bytes of a file that has no external data. Messages call it `label`. Its tensors,
  /// and the constants computed from them, may have `most_numbers`: by default what the memory
  /// holds.
  OnnxModel(std::string_view bytes, std::string label,
            std::optional<std::size_t> most_numbers = {});

  /// The CRC-32 of its content.
  std::uint32_t checksum() const;
  /// Whether its input is whole numbers, such as token ids, which are never rounded.
  bool takes_ids() const;
  /// One input's dimensions, if the file has them. One that it leaves open is 0.
  std::optional<graph::Dims> example() const;

  /// A model with the names of its layers and weights alone, which need no data. It cannot run.
  Model outline(std::span<const std::string> frozen = {}) const;
  /// The model for this data, starting from the file's weights.
  FittedModel fit(const OnnxTask& task) const;
  /// Runs a batch `x` of shape `dims` forward, and the gradient `dy` of its output back.
  OnnxProbe probe(const graph::Dims& dims, std::span<const double> x,
                  std::span<const double> dy) const;

  /// What was read. It is private to the reader.
  struct Source;

 private:
  std::shared_ptr<const Source> source_;
};

}  // namespace halp
