/// \file
/// The settings and the accounts of minimize(), the form of HALP that has nothing to tune.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "halp/emu/choice.hpp"

namespace halp {

/// What minimize() takes beyond SolverOptions. None of it needs to be set.
struct Automatic {
  /// A fixed step α for the narrow loop, which is then plain gradient descent.
  std::optional<double> step{};
  /// The gradient norm to reach, as a fraction of the first, if no absolute tolerance is given.
  double relative_tolerance = 1e-12;
  std::optional<std::size_t> wide_passes{};  ///< No period starts after this many.
  std::vector<double> penalties{};           ///< A λ for each weight, in place of the one for all.
  bool whitens = true;                       ///< Whether it may decorrelate the features.
  /// Without the narrow loop it is L-BFGS in fp64: the baseline that shows what the loop is worth.
  bool narrow_loop = true;
};

/// Passes over the training examples, and the multiply-adds of products and of the solver's own
/// algebra. A pass over part of the examples counts as that fraction.
struct Work {
  double wide_passes = 0;           ///< In fp64, set-up included.
  double narrow_passes = 0;         ///< Delta passes, in the working format.
  double wide_multiply_adds = 0;    ///< In fp64, set-up included.
  double narrow_multiply_adds = 0;  ///< Of factors in the working format.
  double setup_passes = 0;          ///< The wide passes that scaled or whitened the examples.
  double setup_multiply_adds = 0;   ///< Likewise.
};

/// Those accounts, as a sentence.
std::string work_text(const Work& work);

/// What kept a run from its tolerance.
enum class Limit : std::uint8_t {
  none,          ///< Nothing: the gradient, computed in fp64, meets it.
  format,        ///< The narrow passes say too little about the curvature.
  conditioning,  ///< They are sound, but progress has stopped.
  fp64,          ///< The gradient is as small as its own rounding error.
  no_optimum,    ///< The objective falls on and on as the weights grow.
  budget,        ///< The periods or the passes ran out while the run was making progress.
  stopped,       ///< An observer asked for the end.
};
/// The names of the Limit values.
inline constexpr Choices<Limit, 7> limit_names{
    "limit", {"none", "format", "conditioning", "fp64", "no_optimum", "budget", "stopped"}};

/// What a run can vouch for.
struct Certificate {
  Limit limit = Limit::none;   ///< With `none`, the run has succeeded.
  std::string message;         ///< That in words, with the figures and what to change.
  double gradient_norm = 0;    ///< Of the objective at the last centre, computed in fp64.
  double tolerance = 0;        ///< What it was to reach.
  std::optional<Work> work{};  ///< What the run took, if minimize() counted that.
};

}  // namespace halp
