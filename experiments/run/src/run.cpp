#include "halp/experiments/run.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "halp/emu/float_environment.hpp"
#include "halp/solvers/observer_list.hpp"
#include "run/reports.hpp"
#include "run_files.hpp"

namespace halp {
namespace {

using RunObservers = std::span<RunObserver* const>;

std::string size_text(std::size_t bytes) {
  constexpr std::array units{"bytes", "KiB", "MiB", "GiB", "TiB"};
  auto size = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; size >= 1024 && unit + 1 < units.size(); ++unit) size /= 1024;
  return fmt::format("{:.4g} {}", size, units.at(unit));
}

/// Warns if the centre cache does not fit.
struct CacheWarning final : Observer {
  explicit CacheWarning(RunObservers to_warn) : observers(to_warn) {}

  void on_cache(const CacheEvent& event) override {
    if (event.fits()) return;
    const std::string text = fmt::format(
        "the centre cache needs {} but may take only {}, so centres are computed on site. The "
        "results are the same. See --cache-limit",
        size_text(event.bytes), size_text(event.limit_bytes));
    for (RunObserver* observer : observers) observer->on_warning(text);
  }

  RunObservers observers;
};

/// Null if the run was told to stop meanwhile.
std::unique_ptr<Experiment> load(RunSpec spec, RunObservers observers) try {
  const std::vector<Observer*> plain(observers.begin(), observers.end());
  ObserverList list(plain);
  spec.data.poll = [&list] { list.stop_if_asked(); };
  auto experiment = std::make_unique<Experiment>(ResolvedRun(std::move(spec)));
  for (RunObserver* observer : observers) observer->on_loaded(*experiment);
  list.stop_if_asked();
  return experiment;
} catch (const ObserverList::Stop&) {
  return nullptr;
}

}  // namespace

RunResult run(RunSpec spec, RunObservers observers) {
  const DefaultFloatEnvironment environment;
  const RunOutput output = spec.output;
  require_valid(output);
  RunFiles files(spec);
  if (!spec.edition) spec.edition = files.stored_edition();
  if (!spec.data.sparse && files.resumes_dense()) spec.data.sparse = false;
  RunResult result{load(std::move(spec), observers), {Outcome::stopped}};
  if (!result.experiment) return result;
  Experiment& experiment = *result.experiment;

  CacheWarning cache_warning(observers);
  std::vector<Observer*> all{&cache_warning};
  std::optional<SolverState> resumed = files.open(experiment, all);
  const std::vector<EpochEvent> earlier = files.saved_rows().epochs();
  for (RunObserver* observer : observers) {
    observer->on_start(experiment, earlier);
    files.report_start(*observer, experiment.config().solver.epochs);
    all.push_back(observer);
  }
  std::optional<TraceRows> rows;
  if (output.keep_trace) {
    all.push_back(&rows.emplace(files.saved_rows()));
    rows->extras = output.watch;
  }
  std::unique_ptr<Observer> report;
  if (output.json || output.log_steps) {
    report = output.json ? make_json_report() : make_original_log(experiment);
    all.push_back(report.get());
  }

  result.summary = experiment.train(all, std::move(resumed));
  files.finish(experiment, result.summary);
  if (const auto& certificate = result.summary.certificate;
      certificate && result.summary.outcome == Outcome::finished) {
    const bool missed = certificate->limit != Limit::none && experiment.config().solver.tolerance;
    for (RunObserver* observer : observers) {
      missed ? observer->on_warning(certificate->message) : observer->on_note(certificate->message);
      if (certificate->work) observer->on_note("it took " + work_text(*certificate->work));
    }
  }
  if (rows) result.trace = make_trace(*rows, experiment.describe(), result.summary);
  return result;
}

}  // namespace halp
