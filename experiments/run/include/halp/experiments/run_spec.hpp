/// \file
/// A run as a user asks for it, and as it is carried out once the defaults are filled in.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "halp/experiments/dataset.hpp"
#include "halp/experiments/onnx_model.hpp"
#include "halp/experiments/precision_request.hpp"
#include "halp/solvers/options.hpp"
#include "halp/solvers/statistics.hpp"

namespace halp {

/// The original simulator's ways of handing a ResNet from one run to another.
struct ResnetOptions {
  bool save = false;       ///< Save at `save_epochs`, and default to the original's schedule.
  bool load = false;       ///< Start from what was saved at `load_epoch`.
  bool fine_tune = false;  ///< Train only the last layer.
  std::optional<std::filesystem::path> folder;  ///< For both; by default the working folder.
  std::vector<std::size_t> save_epochs;  ///< Numbers of completed epochs; by default 1 and 300.
  bool save_last = false;  ///< Also save after the last epoch. It is set for the default.
  std::optional<std::size_t> load_epoch;  ///< One such number; by default 0.
};

/// Where a run's results go.
struct RunOutput {
  std::optional<std::filesystem::path> trace;           ///< An HDF5 trace.
  std::optional<std::filesystem::path> checkpoint_dir;  ///< The run is saved here after each epoch.
  bool resume = false;                                  ///< Go on from the last one saved there.
  bool force = false;       ///< Replace a trace, weights or checkpoints that exist.
  bool json = false;        ///< Print one JSON object for each epoch.
  bool log_steps = false;   ///< Print the original simulator's log.
  bool keep_trace = false;  ///< Return a trace in RunResult::trace.
  Watch watch{};            ///< What a trace is to hold beyond its default.
  std::optional<std::filesystem::path> weights{};  ///< A safetensors file, if the run finishes.
};

/// \throws InputError for outputs that conflict, or that lack another.
void require_valid(const RunOutput& output);

/// A run as it is asked for, with a field for each option of `halp train`.
struct RunSpec {
  std::string model = "logreg";  ///< A name that find_model knows, or an ONNX file.
  std::optional<std::vector<std::size_t>> hidden;  ///< The widths of the hidden layers of `mlp`.
  DataOptions data;                                ///< The data.
  SolverOptions solver;                            ///< ResolvedRun sets what concerns precision.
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
  RunOutput output{};          ///< Where the results go.
  std::optional<NamedModel> own_model{};  ///< Takes the place of `model`.
  TransformerOptions transformer{};       ///< For that model. Its context is among `data`.
  std::optional<std::filesystem::path> init_weights{};  ///< A safetensors file to start from.
  /// What the file `model` holds: ResolvedRun reads it. If it is given, `model` is only a label.
  std::optional<OnnxModel> onnx{};
  std::optional<Prediction> loss{};  ///< For that: `cross_entropy` for classes, or `mse`.
  std::string freeze{};      ///< For that: the weights or layers not to train, joined with commas.
  std::string onnx_bytes{};  ///< If `onnx` came from no file: its content, to save for the audit.
  bool auto_alpha = false;   ///< `--alpha auto`. Either of these sets SolverOptions::automatic.
  bool auto_period = false;  ///< `-T auto`.
  std::optional<Header> sparse{};  ///< The answer to `--sparse`, which sets DataOptions::sparse.
  std::set<std::string> named{};   ///< The options that were set by name, even to their defaults.

  /// Whether the model is the user's, in ONNX.
  bool takes_onnx() const { return !own_model && (onnx || is_onnx_file(model)); }
  /// The model that is meant. For one in ONNX, the row has no `make`.
  NamedModel named_model() const {
    if (takes_onnx())
      return {"onnx", loss.value_or(Prediction::classes), Intake::features, nullptr};
    return own_model ? *own_model : find_model(model);
  }
};

/// A run as it is carried out: checked, and with every default filled in that needs no data.
struct ResolvedRun : RunSpec {
  /// \throws InputError for requests that conflict or are out of range.
  explicit ResolvedRun(RunSpec asked);

  std::vector<std::string> warnings;  ///< One for each request that has no effect.
  std::vector<std::string> notes;     ///< How a user's model was read, once an Experiment has it.
};

}  // namespace halp
