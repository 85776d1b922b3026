/// \file
/// What to train, and how.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "halp/numerics/precision.hpp"
#include "halp/solvers/automatic.hpp"
#include "halp/solvers/update_rule.hpp"

namespace halp {

class Objective;
class Solver;

/// What a solver's name says about its precision.
enum class Family : std::uint8_t {
  plain,          ///< Meant for fp32.
  low_precision,  ///< The same method, meant for a narrow format.
  bit_centered,   ///< A wide centre and a narrow delta.
};

/// A solver and its traits: a row of the table of solvers, or the user's own.
struct NamedSolver {
  std::string name;                             ///< For options, traces and checkpoints.
  std::unique_ptr<Solver> (*make)(Objective&);  ///< See make_solver.
  Family family = Family::plain;                ///< What precision it is meant for.
  bool recenters = false;                       ///< Whether it finds a full gradient every T steps.
  bool reduces_variance = false;                ///< Whether that corrects each batch's gradient.
};

/// The built-in solver with this name. \throws InputError with the nearest name if there is none.
const NamedSolver& find_solver(std::string_view name);

/// Whether a solver can run with SolverOptions::fixed_point.
bool has_fixed_point_form(const NamedSolver& solver);

/// A solver, which a built-in one's name also converts to.
struct SolverChoice : NamedSolver {
  /// Any solver.
  SolverChoice(NamedSolver solver) : NamedSolver(std::move(solver)) {}
  /// As find_solver.
  SolverChoice(const std::convertible_to<std::string_view> auto& built_in)
      : NamedSolver(find_solver(built_in)) {}
};

/// A factor on the loss, which keeps small gradients from underflowing. The update divides by it.
struct LossScaling {
  double scale = 65536;  ///< The factor, or its first value. It is held in fp32.
  /// As PyTorch's GradScaler: a step in which a gradient overflows is skipped and halves the
  /// factor.
  bool dynamic = false;
  std::size_t interval = 2000;  ///< If dynamic, it doubles after this many clean steps in a row.
};

/// The solvers of 2018, which hold only the weights, or HALP's delta, in the weights' `intB` format
/// times a step s. All else is in the centre's format.
struct FixedPoint {
  double mu = 0.1;             ///< μ in s = ‖∇f‖ / (μ(2^(B-1) - 1)).
  std::optional<double> step;  ///< LP-SGD's or LP-SVRG's s; by default that at the start.
};

/// The built-in update rules.
enum class Optimizer : std::uint8_t { momentum, adamw };
/// The names of the Optimizer values.
inline constexpr Choices<Optimizer, 2> optimizer_names{"optimizer", {"momentum", "adamw"}};

/// The constants of AdamW, with PyTorch's defaults.
struct AdamOptions {
  double beta1 = 0.9;     ///< What a step keeps of the mean of the gradient.
  double beta2 = 0.999;   ///< What it keeps of the mean of its square.
  double epsilon = 1e-8;  ///< Added to the root of that mean.

  /// Options are equal when all their fields are.
  bool operator==(const AdamOptions&) const = default;
};

/// How α goes on after the warm-up: it stays, or falls to 0 along half a wave of a cosine.
enum class LrSchedule : std::uint8_t { constant, cosine };
/// The names of the LrSchedule values.
inline constexpr Choices<LrSchedule, 2> lr_schedule_names{"schedule", {"constant", "cosine"}};

/// The settings of a run. It minimises the mean loss plus ½λ‖w‖², where λ is penalty().
struct SolverOptions {
  SolverChoice solver = "sgd";  ///< A name that find_solver knows, or a NamedSolver.
  PrecisionPolicy precision;    ///< Used as given, whatever the solver's name suggests.
  std::size_t epochs = 10;      ///< Passes over the training batches.
  double learning_rate = 0.01;  ///< α, at the start.
  double momentum = 0;          ///< ρ.
  double weight_decay = 0;      ///< λ. Under AdamW it is decoupled: see penalty().
  std::size_t period = 0;       ///< T, the steps from one recentering to the next; 0 for an epoch.
  std::uint64_t seed = 42;      ///< For stochastic rounding and the order of batches.
  bool shuffle = false;         ///< Visit the batches in a new order in each epoch.
  /// Compute a batch's centres at each step instead of caching them. No result changes.
  bool on_site = false;
  /// The bytes that the centre cache may take; if it needs more, centres are computed on site. It
  /// is asked once, after a centre pass has taken its working memory. Empty for no limit.
  std::function<std::size_t()> cache_limit;
  /// α is multiplied by `lr_gamma` once each of these numbers of epochs is complete. Increasing.
  std::vector<std::size_t> lr_milestones;
  double lr_gamma = 0.1;  ///< The factor at each milestone.
  /// As the original simulator does: round after each operation of an update, sum SVRG's full
  /// gradient in the working format, and give every batch the same weight in it.
  bool paper = false;

  bool check_representable = false;  ///< Hold every step to Engine::Check.
  bool full_gradient_norm = false;   ///< Report it, in fp64, after each epoch.
  bool step_accuracy = false;        ///< Report each step's accuracy on its batch.
  bool train_accuracy = false;       ///< Evaluate the training batches too, after each epoch.

  /// The run ends once the norm of the objective's gradient, in fp64, is this or less.
  std::optional<double> tolerance{};
  std::optional<Automatic> automatic{};  ///< Leaves the step and the period to minimize().

  std::optional<LossScaling> loss_scaling{};  ///< For solvers without a centre.
  std::optional<FixedPoint> fixed_point{};    ///< Makes lp-sgd, lp-svrg or HALP that of 2018.

  /// Whether clamping that was not asked for can end the run as diverged: see Divergence. A format
  /// asks for it with Format::saturate.
  bool check_clamping = true;
  /// `precision` before any format was made to saturate on the user's behalf, if one was.
  std::optional<PrecisionPolicy> asked_precision{};
  std::string input_advice{};                       ///< Ends the message of a Divergence::input.
  std::shared_ptr<const UpdateRule> update_rule{};  ///< Takes the place of `momentum`.

  Optimizer optimizer = Optimizer::momentum;      ///< The rule, unless there is an `update_rule`.
  AdamOptions adam{};                             ///< For Optimizer::adamw.
  LrSchedule lr_schedule = LrSchedule::constant;  ///< Milestones multiply it.
  std::size_t cosine_epochs = 0;  ///< The cosine reaches 0 after so many epochs; 0 for `epochs`.
  std::size_t warmup_steps = 0;   ///< With N of them, step t < N takes (t + 1)/N of α.
  /// As PyTorch's clip_grad_norm_: an estimate of the loss's gradient that is longer than this is
  /// shortened to it. The penalty's part is added afterwards.
  std::optional<double> clip_grad_norm{};

  /// The objective's λ. It is 0 under a rule that shrinks the weights itself, as AdamW does, for
  /// then the decay is in no loss and no gradient.
  double penalty() const {
    const bool decoupled =
        update_rule ? update_rule->decouples_weight_decay() : optimizer == Optimizer::adamw;
    return decoupled ? 0 : weight_decay;
  }
};

/// α during an epoch, counted from 0, by the milestones alone. Schedule has the rest.
double learning_rate_at(const SolverOptions& options, std::size_t epoch);

/// The precision in which SVRG without a centre sums its full gradient.
Precision snapshot_sum_precision(const SolverOptions& options);

/// \throws InputError naming the first option that is out of range.
void require_valid(const SolverOptions& options);

}  // namespace halp
