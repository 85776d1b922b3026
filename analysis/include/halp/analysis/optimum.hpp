/// \file
/// The optimum of a linear model, and the curvature there.
#pragma once

#include <cstdint>

#include "halp/analysis/audit.hpp"
#include "halp/nn/models.hpp"

namespace halp {

/// The minimum of the objective of `linreg` or `logreg`, over the whole training set.
struct Optimum {
  /// How the search ended. Unless it was found, only the times are set.
  enum class Search : std::uint8_t {
    found,        ///< It was found.
    none,         ///< There is none: without a regulariser, the classes can be separated.
    out_of_time,  ///< The search needs more than the time allowed.
    unresolved,   ///< The objective is too nearly flat in some direction for fp64 to settle it.
  };

  Search search = Search::found;  ///< How the search ended.
  double seconds = 0;             ///< What it took, as ExactCost counts.
  double usual_seconds = 0;       ///< What a well-conditioned problem of this size takes.

  /// The optimum is `high` + `low`: for each output in turn, its weights and then its bias.
  std::vector<double> high;
  std::vector<double> low;  ///< What `high` lacks.
  double accuracy = 0;      ///< A bound on the distance from there to the true optimum.
  double loss = 0;          ///< The objective there.

  double greatest_eigenvalue = 0;  ///< Of the objective's Hessian there.
  double least_eigenvalue = 0;     ///< The least that is not zero.
  double eigenvalue_error = 0;     ///< The relative error that those two may have.

  /// Without a regulariser, the directions in which the objective is constant: how many there are.
  std::size_t flat_directions = 0;
  /// Whether adding the same weights to every output is one of them.
  bool flat_across_outputs = false;
  /// The others: an orthonormal basis, end to end, of an output's weights that no example sees.
  std::vector<double> unseen;
  double unseen_error = 0;  ///< A bound on the angle between that basis and the true one.

  /// That of the Hessian, flat directions apart.
  double condition_number() const { return greatest_eigenvalue / least_eigenvalue; }
  /// From a snapshot's centre to the nearest optimum. \throws InputError if it does not fit.
  double distance(const Snapshot& snapshot) const;
  /// A bound on the error of that distance. \throws InputError if the snapshot does not fit.
  double distance_error(const Snapshot& snapshot) const;
};

/// Finds the optimum of a run of `linreg` or `logreg`, whichever predicts this, from a snapshot and
/// within some seconds as ExactCost counts them. Newton's method runs in fp64 and then with
/// gradients in 50 digits, until the accuracy is 1e-20 of the optimum's norm or stops improving.
/// \throws InputError if the model is not one linear layer, or the snapshot does not fit it.
Optimum find_optimum(const AuditedRun& run, Prediction prediction, const Snapshot& start,
                     double seconds);

}  // namespace halp
