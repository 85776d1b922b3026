/// \file
/// The models that have names.
#pragma once

#include <cstdint>
#include <string_view>

#include "halp/nn/model.hpp"

namespace halp {

/// The size of `transformer`.
struct TransformerOptions {
  std::size_t width = 128;  ///< The numbers that stand for each character.
  std::size_t depth = 4;    ///< The blocks, each of attention and an MLP.
  std::size_t heads = 4;    ///< Of each attention. They must divide the width.
  double dropout = 0;       ///< On the embeddings, and on what each branch adds.

  /// Options are equal when all their fields are.
  bool operator==(const TransformerOptions&) const = default;
};

/// What a model's size follows from.
struct ModelOptions {
  Shape example;             ///< One input: features, or an image's height, width and channels.
  std::size_t outputs = 10;  ///< The classes, or the real numbers to predict.
  std::uint32_t seed = 42;   ///< For the initial values.
  std::vector<std::size_t> hidden{256, 128};  ///< The widths of the hidden layers of `mlp`.
  std::size_t vocabulary = 0;                 ///< For words or text: how many ids there are.
  bool paper = false;  ///< Start batch norm's γ as the original simulator does.
  /// For `resnet`: train only the last layer, on features that are computed under this policy.
  std::optional<PrecisionPolicy> fine_tune;
  TransformerOptions transformer{};  ///< For that model. Its context is the size of `example`.
};

/// What a model predicts.
enum class Prediction : std::uint8_t { classes, numbers };

/// What a model takes as input.
enum class Intake : std::uint8_t {
  features,  ///< Real numbers in any shape.
  images,    ///< Real numbers in height, width and channels.
  words,     ///< A batch of word ids, [steps, sequences].
  text,      ///< A batch of character ids, [passages, characters], each with the next as target.
};

/// A row of the table of models.
struct NamedModel {
  std::string_view name;               ///< As given to `--model`.
  Prediction prediction;               ///< What its targets are.
  Intake intake;                       ///< What its inputs are.
  Model (*make)(const ModelOptions&);  ///< Builds it.
};

/// The model with this name. \throws InputError with the nearest name if there is none.
const NamedModel& find_model(std::string_view name);

}  // namespace halp
