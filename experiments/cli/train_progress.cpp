#include "train_progress.hpp"

#include <fmt/format.h>

#include <cmath>

namespace halp::cli {

TrainProgress::TrainProgress(const Experiment& experiment, std::size_t epochs_done)
    : epochs_(experiment.config().solver.epochs), epochs_done_(epochs_done) {
  const SolverOptions& options = experiment.config().solver;
  const auto batches = static_cast<double>(experiment.data().train.size());
  const double steps = static_cast<double>(epochs_ - epochs_done) * batches;
  const double periods = std::ceil(steps / static_cast<double>(options.period));
  total_ = steps + (find_solver(options.solver).recenters ? periods * batches : 0);
}

void TrainProgress::on_full_pass(const FullPassEvent& event) {
  ++done_;
  if (!bar_.is_due()) return;
  bar_.show(fmt::format("epoch {}/{}  full gradient {}/{}", epochs_done_ + 1, epochs_,
                        event.batches_done, event.batches),
            done_, total_);
}

void TrainProgress::on_step(const StepEvent& event) {
  ++done_;
  if (!bar_.is_due()) return;
  bar_.show(fmt::format("epoch {}/{}  loss {:.4g}", event.epoch + 1, epochs_, event.loss), done_,
            total_);
}

void TrainProgress::on_epoch(const EpochEvent& event) {
  epochs_done_ = event.epoch + 1;
  bar_.clear();
}

}  // namespace halp::cli
