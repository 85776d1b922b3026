// Clamping that the user did not ask for. A format that stops at its largest value never overflows,
// so the back end's test for infinities cannot see a blow-up in it, nor an input that does not fit.
#pragma once

#include <optional>
#include <string>

#include "halp/solvers/solver.hpp"

namespace halp {

/// Describes the first example or target that `policy` would store beyond its format's range.
/// `use` is "training" or "test".
std::optional<std::string> find_input_overflow(const Objective& objective,
                                               std::span<const Batch> batches,
                                               const PrecisionPolicy& policy, std::string_view use);

/// Finds a blow-up: an epoch whose mean loss is over twice the untrained model's, and in which a
/// tensor is clamped. Neither is enough alone, as healthy runs clamp now and then, and noise can
/// raise a loss in any format.
///
/// That mean misses two kinds, so the weights at the epoch's end are judged too: the loss there may
/// have leapt in the last steps, or most of them may be clamped under a loss that was high anyway.
///
/// Tensors are looked at only while the epoch's loss so far is that high, so a healthy run pays
/// next to nothing. Nothing is carried from one epoch to the next, so resuming changes no verdict.
class BlowUpDetector final : private StoreWatcher {
 public:
  explicit BlowUpDetector(const Objective& objective);
  BlowUpDetector(const BlowUpDetector&) = delete;
  BlowUpDetector& operator=(const BlowUpDetector&) = delete;
  ~BlowUpDetector() override { objective_.engine().watch_stores(nullptr); }

  /// Whether to watch a step, given the sum of the losses that its epoch has reported and their
  /// number. It may run the model.
  bool wants(std::size_t step, double loss_sum, std::size_t losses);
  /// Watches the engine's stores until stop(), and passes them on to `next`, which may be null.
  void start(StoreWatcher* next);
  void stop();
  /// Describes the blow-up, if the epoch that ended with this mean loss had one.
  std::optional<std::string> end_epoch(double loss, const Solver& solver);

 private:
  void before(const MapCall& call) override;
  void after(const MapCall& call) override;
  bool has_grown(double loss);
  bool mostly_clamped(const Tensors& w) const;
  double loss_at(const Tensors& w, const PrecisionPolicy& policy,
                 std::span<const Batch> batches) const;
  double untrained_loss(std::span<const Batch> batches) const;

  const Objective& objective_;
  std::optional<Format> accumulator_;  // If it clamps unasked.
  bool active_;                        // Whether anything does.
  std::optional<double> baseline_;     // The untrained model's loss.
  bool baseline_is_final_ = false;     // If not, it is of the first batch alone.
  StoreWatcher* next_ = nullptr;
  PendingScalars counts_;               // Of the elements at the limit, in each store of a step.
  std::vector<std::string> names_;      // One for each count.
  std::optional<std::string> clamped_;  // The first tensor of this epoch.
};

}  // namespace halp
