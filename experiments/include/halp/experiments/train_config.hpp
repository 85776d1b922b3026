/// \file
/// A run as a user asks for it, and as it is carried out once the defaults are filled in.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "halp/experiments/dataset.hpp"
#include "halp/experiments/precision_request.hpp"
#include "halp/solvers/options.hpp"

namespace halp {

/// The original simulator's ways of handing a ResNet from one run to another.
struct ResnetOptions {
  bool save = false;       ///< Save at `save_epochs`, and default to the original's schedule.
  bool load = false;       ///< Start from what was saved at `load_epoch`.
  bool fine_tune = false;  ///< Train only the last layer.
  std::optional<std::filesystem::path> folder;  ///< For both; by default the working folder.
  std::vector<std::size_t> save_epochs;   ///< Numbers of completed epochs; by default 1 and 300.
  bool save_last = false;  ///< Also save after the last epoch. resolve() sets it for the default.
  std::optional<std::size_t> load_epoch;  ///< One such number; by default 0.
};

/// A run, with a field for each flag of `halp train` that bears on its results or its speed.
struct TrainConfig {
  std::string model = "logreg";                    ///< A name that find_model knows.
  std::optional<std::vector<std::size_t>> hidden;  ///< The widths of the hidden layers of `mlp`.
  DataOptions data;                                ///< The data.
  SolverOptions solver;                            ///< resolve() sets what concerns precision.
  PrecisionRequest precision;                      ///< What to set that from.
  ResnetOptions resnet;                            ///< Saving, loading and fine-tuning.
  Device device = Device::cpu;                     ///< Where to run.
  int threads = 0;                                 ///< 0 for all cores.
  /// For the centre cache; by default a share of the memory that is available.
  std::optional<std::size_t> cache_limit_bytes;
  bool float_debug = false;   ///< Three batches of data, and T = 3.
  bool double_debug = false;  ///< The same, in fp64.
  /// By default the user's own files and arrays are shuffled, and named data sets are not.
  std::optional<bool> shuffle;
  std::optional<int> edition;  ///< By default a resumed checkpoint's, or else current_edition.
};

/// Fills in what follows from the other fields. Returns a warning for each request that has no
/// effect. \throws InputError for requests that conflict or are out of range.
std::vector<std::string> resolve(TrainConfig& config);

}  // namespace halp
