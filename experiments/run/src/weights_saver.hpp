// The file of --save-weights.
#pragma once

#include "halp/experiments/experiment.hpp"

namespace halp {

class WeightsSaver {
 public:
  /// \throws InputError if the file of RunOutput::weights cannot be written, or may not be
  /// replaced.
  explicit WeightsSaver(const RunOutput& output);

  /// Resuming replaces only what the same run saved, no later than it is now to end.
  /// \throws InputError for any other file.
  void require_own(const Experiment& experiment) const;
  /// If the file has changed meanwhile, it saves beside it and throws std::runtime_error.
  void save(Experiment& experiment, const Summary& summary) const;

 private:
  [[noreturn]] void refuse(std::string_view cause) const;

  std::filesystem::path given_;
  std::filesystem::path place_;  // Where that leads, from any working folder.
  std::string stamp_;
  std::optional<WeightsOrigin> unforced_;  // Of a file that is there, without --force.
};

}  // namespace halp
