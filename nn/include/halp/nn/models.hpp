/// \file
/// The models that have names.
#pragma once

#include <cstdint>
#include <string_view>

#include "halp/nn/model.hpp"

namespace halp {

/// What a model's size follows from.
struct ModelOptions {
  Shape example;             ///< One input: features, or an image's height, width and channels.
  std::size_t outputs = 10;  ///< The classes, or the real numbers to predict.
  std::uint32_t seed = 42;   ///< For the initial values.
};

/// What a model predicts.
enum class Prediction : std::uint8_t { classes, numbers };

/// A row of the table of models.
struct NamedModel {
  std::string_view name;               ///< As given to `--model`.
  Prediction prediction;               ///< What its targets are.
  Model (*make)(const ModelOptions&);  ///< Builds it.
};

/// The model with this name. \throws InputError with the nearest name if there is none.
const NamedModel& find_model(std::string_view name);

}  // namespace halp
