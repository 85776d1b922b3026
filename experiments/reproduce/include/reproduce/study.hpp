// The runs that reproduce an experiment of the paper.
#pragma once

#include <filesystem>
#include <string>

#include "reproduce/published.hpp"
#include "sweep/plan.hpp"

namespace halp::reproduce {

/// A solver with its numerics: a row of the tables.
struct Method {
  std::string_view name;
  std::string_view settings;  // With spaces between them.
  /// The published solver whose settings it takes. Without one it is of the 8-bit comparison.
  std::optional<std::size_t> follows;
  bool published = false;  // Whether it is that solver, so that its figures compare.
  bool baseline = false;   // Whether it is in the 8-bit comparison only to show what 8 bits cost.
};

/// All of them, or the default ones if `names` is empty. \throws InputError for an unknown name.
std::vector<Method> choose_methods(const std::vector<std::string>& names, bool eight_bit);

/// A method at a setting. It has a run for each seed.
struct Curve {
  Method method;
  Tuning setting;
};

/// An experiment as it is to be run.
struct Study {
  const PaperExperiment& paper;
  Scale scale;
  std::vector<Method> methods;
  std::filesystem::path data_directory;  // Absolute.
  bool cuda = false;

  std::vector<Curve> curves() const;
  /// Steps between full gradients, for an experiment that has several in an epoch.
  std::size_t period() const;
  /// The epochs of the warm start after which α falls tenfold.
  std::vector<std::size_t> warm_milestones() const;

  /// For each seed, the run of fp16 SGD that saves its starting point. None if there is no need.
  std::vector<sweep::RunRequest> warm_starts() const;
  /// A run for each seed of each curve, in that order. `warm_folders` are the folders of the warm
  /// starts.
  std::vector<sweep::RunRequest> runs(const std::vector<std::filesystem::path>& warm_folders) const;
};

}  // namespace halp::reproduce
