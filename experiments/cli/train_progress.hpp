// The progress bar of halp train.
#pragma once

#include "halp/experiments/experiment.hpp"
#include "progress.hpp"

namespace halp::cli {

/// Counts batches, of steps and of recenterings alike. It comes before the reports, to take the bar
/// away while they print.
class TrainProgress final : public Observer {
 public:
  TrainProgress(const Experiment& experiment, std::size_t epochs_done);

 private:
  void on_full_pass(const FullPassEvent& event) override;
  void on_step(const StepEvent& event) override;
  void on_epoch(const EpochEvent& event) override;
  void on_end(const Summary& /*summary*/) override { bar_.clear(); }

  std::size_t epochs_;
  std::size_t epochs_done_;
  double total_ = 0;
  double done_ = 0;
  ProgressBar bar_;
};

}  // namespace halp::cli
