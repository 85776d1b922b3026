// A History: from a trace, or from a trial as it goes.
//
// The gradient norms are those in fp64 after each epoch if the run asks for them, and else a
// variance-reduced solver's own. Any other solver's gradient has a floor from sampling alone.
// A recentering counts with the step that follows it, as a trial that stops sooner never makes it.
#pragma once

#include <functional>

#include "halp/analysis/trace_reader.hpp"
#include "halp/experiments/experiment.hpp"
#include "history.hpp"

namespace halp::blaming {

History history_of(const Trace& trace, const Experiment& experiment);

/// Records a trial, and stops it after some steps.
class Recorder final : public Observer {
 public:
  /// `poll` is given the steps so far, before each batch.
  Recorder(const SolverOptions& options, std::size_t batches, std::size_t steps,
           std::function<void(std::size_t)> poll)
      : options_(options), batches_(batches), steps_(steps), poll_(std::move(poll)) {}

  void on_recentering(const RecenteringEvent& event) override;
  void on_step(const StepEvent& event) override;
  void on_epoch(const EpochEvent& event) override;
  void on_end(const Summary& summary) override;
  bool should_stop() override;

  History history;

 private:
  const SolverOptions& options_;
  std::size_t batches_;
  std::size_t steps_;
  std::size_t epochs_ = 0;
  std::function<void(std::size_t)> poll_;
};

}  // namespace halp::blaming
