/// \file
/// Reads a trace: how fast the run converged, where it stopped, and what the trace shows of why.
/// docs/diagnosis.md gives the rules.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "halp/analysis/trace_reader.hpp"
#include "halp/emu/choice.hpp"

namespace halp {

/// Where a run had got to.
enum class RunState : std::uint8_t {
  undecided,   ///< It is too short to tell.
  converging,  ///< It was still improving.
  converged,   ///< Its gradient, found in fp64, leaves nothing to gain.
  stalled,     ///< It has reached a floor above that, or its loss has risen.
  diverged,    ///< It ended early: see Divergence.
};
/// The names of the RunState values.
inline constexpr Choices<RunState, 5> run_state_names{
    "state", {"undecided", "converging", "converged", "stalled", "diverged"}};

/// What holds a run back. Only the experiments of `halp blame` find `accumulator`, `precision` and
/// `period`.
enum class Cause : std::uint8_t {
  underflow,         ///< Deltas or gradients fall below their format's range.
  lost_updates,      ///< Updates vanish under deterministic rounding.
  center_precision,  ///< The centre cannot take in a delta so small.
  saturation,        ///< A tensor is clamped to its format's largest value.
  sampling_noise,    ///< Batches disagree by more than the full gradient.
  cancellation,      ///< Deltas are found by subtracting rounded values.
  rounding_noise,    ///< Rounding moves the weights more than the gradient does.
  overflow,          ///< A tensor became infinite or NaN.
  accumulator,       ///< Products are summed in too narrow a format.
  learning_rate,     ///< The steps are too long or, by experiment, too short.
  rate_decay,        ///< Milestones have left the steps too short to matter.
  conditioning,      ///< The features' scales leave no step that suits all weights.
  precision,         ///< A format is too narrow, for none of the reasons above.
  period,            ///< Recenterings are too far apart.
};
/// The names of the Cause values.
inline constexpr Choices<Cause, 14> cause_names{
    "cause",
    {"underflow", "lost_updates", "center_precision", "saturation", "sampling_noise",
     "cancellation", "rounding_noise", "overflow", "accumulator", "learning_rate", "rate_decay",
     "conditioning", "precision", "period"}};

/// An option of the run to set, such as {"scaling", "tensor"}. A switch has no value.
struct Advice {
  std::string option;   ///< Its name, as in a trace's config.
  std::string value{};  ///< For "layer", an override to add to those that the run has.

  /// Advice is equal when both fields are.
  bool operator==(const Advice&) const = default;
};

/// A warning.
struct Finding {
  Cause cause;                 ///< What is wrong.
  std::string title;           ///< The same in a few words, such as "deltas underflow".
  std::string evidence;        ///< What the trace shows of it.
  std::vector<Advice> advice;  ///< What to try. It is empty if the trace does not tell.
};

/// What a trace says of its run. Its texts can hold names from the file.
struct Diagnosis {
  std::string run;               ///< The model, data, solver and formats, in one line.
  std::string outcome;           ///< That of the trace, or "running".
  std::size_t steps = 0;         ///< The rows of `/steps`.
  std::size_t epochs = 0;        ///< The rows of `/epochs`.
  std::size_t recenterings = 0;  ///< The rows of `/recenterings`.

  RunState state = RunState::undecided;  ///< Where it had got to.
  std::string headline;                  ///< That, with its figures, as a sentence.
  std::string measure;                   ///< "gradient norm", or failing that "training loss".
  std::optional<double> first;           ///< The measure's first value.
  std::optional<double> last;            ///< Its last.
  std::optional<double> rate;            ///< Its factor for each epoch, until any floor.
  std::optional<double> floor;           ///< The level at which it stays.
  std::optional<double> floor_epoch;     ///< The epochs after which it got there.

  std::vector<Finding> findings;   ///< The likeliest cause first. None for a healthy run.
  std::vector<std::string> notes;  ///< What else the trace shows, or cannot.
};

/// Explains a trace of any age and outcome. \throws InputError if its config is no JSON object.
Diagnosis diagnose(const Trace& trace);

}  // namespace halp
