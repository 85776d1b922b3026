/// \file
/// What a trained model asks of a table.
#pragma once

#include <string>
#include <vector>

namespace halp {

/// The columns that a model was trained on.
struct ModelColumns {
  std::size_t inputs = 0;               ///< How many features it takes, or 0 if that is not known.
  std::vector<std::string> features{};  ///< Their names, if a header told them apart.
  std::string label{};                  ///< With those, the name of the labels.
};

}  // namespace halp
