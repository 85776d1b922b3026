/// \file
/// Recomputes in 50 digits what a run believed at a snapshot.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "halp/analysis/exact_backend.hpp"
#include "halp/analysis/trace_reader.hpp"
#include "halp/solvers/finite_sum.hpp"
#include "halp/solvers/options.hpp"

namespace halp {

/// A run, rebuilt. All that it refers to must outlive its audit.
struct AuditedRun {
  /// A run on any sum, whose batches `on` holds.
  AuditedRun(Engine& on, const FiniteSum& minimized, const SolverOptions& used, int workers = 0)
      : engine(on), sum(minimized), options(used), threads(workers) {}
  /// A run of a model.
  AuditedRun(const Problem& model, const SolverOptions& used, int workers = 0)
      : problem(std::make_shared<Problem>(model)),
        engine(model.engine),
        sum(*problem),
        options(used),
        threads(workers) {}

  std::shared_ptr<const Problem> problem;  ///< If the sum is a model's.
  Engine& engine;                          ///< On the CPU.
  const FiniteSum& sum;                    ///< What it minimised.
  const SolverOptions& options;            ///< Its solver and precision.
  int threads = 0;  ///< For the 50 digits; 0 for all cores. It changes no result.
  /// Called as the work goes, with the seconds, as ExactCost counts them, since the last call.
  std::function<void(double)> progress = [](double) {};
};

/// How far a vector that a run computed is from the true one.
struct Deviation {
  double norm = 0;   ///< Of the true vector.
  double error = 0;  ///< The norm of the difference.
};

/// The truth about one snapshot, on a sample. Losses and gradients include the regulariser.
struct Audit {
  std::size_t step = 0;  ///< The snapshot's.
  /// Whether the beliefs are those in the snapshot, because the sample is the whole training set.
  /// If not, they come from the run's arithmetic, repeated on the sample.
  bool stored = false;

  double loss = 0;                ///< The true loss.
  std::string loss_digits;        ///< The same in 50 digits.
  double believed_loss = 0;       ///< The run's.
  double loss_error = 0;          ///< The run's minus the true one.
  Deviation gradient;             ///< Over all parameters.
  std::string grad_norm_digits;   ///< The true norm in 50 digits.
  double believed_grad_norm = 0;  ///< The run's.
  /// The gradient, for each parameter by name.
  std::vector<std::pair<std::string, Deviation>> parameters;

  /// If the solver's steps make delta passes: ∇fᵢ(o + δ) - ∇fᵢ(o), for the delta that led to the
  /// snapshot and the centre before it, as root mean squares over the sample's first few batches.
  /// There is none for a delta of zero.
  std::optional<Deviation> delta_pass;
};

/// How many examples some batches hold. For text they are sentences or passages.
std::size_t count_examples(std::span<const Batch> batches);

/// The first `examples` of some batches, or all. Padded, packed, sparse and traced batches are
/// taken whole.
std::vector<Batch> first_examples(std::span<const Batch> batches, std::size_t examples);

/// Audits a snapshot on the first so many training examples.
/// \throws InputError if the snapshot does not fit the model.
Audit audit(const AuditedRun& run, const Snapshot& snapshot, std::size_t examples);

/// What that takes, for any one snapshot.
ExactCost audit_cost(const AuditedRun& run, std::size_t examples);

/// What is asked of an audit. What is not given is chosen to fit the time.
struct AuditRequest {
  std::optional<std::size_t> examples;   ///< At most this many.
  std::optional<std::size_t> snapshots;  ///< At most this many.
  double seconds = 60;                   ///< As ExactCost counts them.
};

/// What an audit is to cover.
struct AuditPlan {
  std::size_t examples = 0;       ///< The size of the sample.
  std::vector<std::size_t> rows;  ///< The snapshots: evenly spaced, and always the last.
  ExactCost cost;                 ///< Of them all.
};

/// Plans the audit of a run with this many snapshots. The whole training set is preferred, if two
/// snapshots fit; then more snapshots, if a batch of each fits. The least plan may not fit.
AuditPlan plan_audit(const AuditedRun& run, std::size_t snapshots, const AuditRequest& request);

}  // namespace halp
