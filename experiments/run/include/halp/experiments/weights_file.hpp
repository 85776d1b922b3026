/// \file
/// A model's weights in a safetensors file, with PyTorch's names and layouts.
#pragma once

#include "halp/experiments/run_spec.hpp"
#include "halp/experiments/safetensors.hpp"
#include "halp/solvers/state.hpp"

namespace halp {

/// What halp notes beside the weights that it saves. A file from elsewhere has none of it.
struct WeightsOrigin {
  std::string run;                       ///< The keys of the run's config that bear on resuming.
  std::size_t epochs = 0;                ///< How far that had gone.
  std::vector<std::string> class_names;  ///< As Dataset::class_names.
  std::vector<FeatureScale> scales;      ///< As Preparation::scales.
  ModelColumns columns{};                ///< As Dataset::columns.
  /// For a file that is read: the options in `run` that choose the model, as flags spell them.
  std::map<std::string, std::string> model{};
};

/// An open file of weights. Every fault is an InputError that names it.
class WeightsFile {
 public:
  /// Reads only the header.
  explicit WeightsFile(const std::filesystem::path& path);

  /// Where the weights came from.
  const WeightsOrigin& origin() const { return origin_; }
  /// Has a resolved run give a text the ids that the weights were trained with. It refuses a model
  /// that has the same tensors, but uses them otherwise.
  void adapt(RunSpec& run) const;
  /// Refuses a table that has features of the weights' own in other places, where they would meet
  /// the wrong weights. Returns a warning for each other way in which the data differ.
  std::vector<std::string> compare(const Dataset& data) const;
  /// Every parameter and buffer of a model, with halp's names and layouts. The file must hold those
  /// and no others, all finite. The `num_batches_tracked` of PyTorch's batch norm is passed over.
  SavedTensors read(const Model& model);
  /// Throws an InputError that names the file.
  [[noreturn]] void fail(std::string_view cause) const { file_.fail(cause); }

 private:
  void require_names(const Model& model) const;
  std::vector<double> read(const Layout& layout);

  SafetensorsFile file_;
  WeightsOrigin origin_;
};

/// The bytes of such a file, for tensors with halp's names and layouts.
std::string weights_file_bytes(const Model& model, const SavedTensors& weights,
                               const WeightsOrigin& origin);

}  // namespace halp
