#include "recorder.hpp"

#include <cmath>

namespace halp::blaming {
namespace {

bool follows_own_gradient(const SolverOptions& options) {
  return options.solver.reduces_variance && !options.full_gradient_norm && !options.tolerance;
}

/// A norm that has rounded to zero says nothing of the true one, so the one before it stands.
void add_gradient_norm(History& history, std::size_t steps, double norm) {
  if (norm == 0) norm = history.gradient_norm(steps).value_or(0);
  if (norm > 0 && std::isfinite(norm)) history.gradient_norms[steps] = norm;
}

}  // namespace

History history_of(const Trace& trace, const Experiment& experiment) {
  const ResolvedRun& run = experiment.config();
  const auto losses = trace.steps["loss"];
  History history{.first_steps = (16 + run.data.batch_size - 1) / run.data.batch_size,
                  .losses = {losses.begin(), losses.end()},
                  .diverged = trace.outcome == "diverged"};
  const bool own = follows_own_gradient(run.solver);
  const auto norms = (own ? trace.recenterings : trace.epochs)["full_grad_norm"];
  for (std::size_t row = 0; row < norms.size(); ++row) {
    add_gradient_norm(
        history, own ? row * run.solver.period + 1 : (row + 1) * experiment.data().train.size(),
        norms[row]);
  }
  return history;
}

void Recorder::on_recentering(const RecenteringEvent& event) {
  if (follows_own_gradient(options_))
    add_gradient_norm(history, event.step + 1, event.full_grad_norm);
}

void Recorder::on_step(const StepEvent& event) { history.losses.push_back(event.loss); }

void Recorder::on_epoch(const EpochEvent& event) {
  epochs_ = event.epoch + 1;
  if (event.full_grad_norm) add_gradient_norm(history, epochs_ * batches_, *event.full_grad_norm);
}

void Recorder::on_end(const Summary& summary) {
  history.diverged = summary.outcome == Outcome::diverged;
}

// If the last step ends an epoch, that epoch's checks and measurements are waited for.
bool Recorder::should_stop() {
  poll_(history.losses.size());
  return history.losses.size() >= steps_ && epochs_ >= steps_ / batches_;
}

}  // namespace halp::blaming
