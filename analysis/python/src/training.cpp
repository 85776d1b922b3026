#include "training.hpp"

#include <fmt/format.h>

#include <cstdio>

#include "halp/emu/error.hpp"
#include "reports.hpp"
#include "train_files.hpp"
#include "train_flags.hpp"

namespace halp::python {
namespace {

class HookObserver final : public Observer {
 public:
  explicit HookObserver(const Hooks& hooks) : hooks_(hooks) {}

  void on_cache(const CacheEvent& event) override {
    if (event.fits()) return;
    hooks_.warn(
        fmt::format("the centre cache needs {} bytes but may take only {}, so centres are computed "
                    "on site. The results are the same. See --cache-limit",
                    event.bytes, event.limit_bytes));
  }
  void on_epoch(const EpochEvent& event) override { hooks_.on_epoch(event); }
  bool should_stop() override { return hooks_.should_stop(); }

 private:
  const Hooks& hooks_;
};

cli::TrainRequest parse(std::span<const std::string> flags) {
  std::optional<cli::TrainRequest> request = cli::parse_train_flags(flags);
  std::fflush(stdout);
  if (!request) throw InputError("--help lists the options, and trains nothing");
  return std::move(*request);
}

std::vector<NamedValues> read_out(std::span<const Parameter> names, std::span<const Tensor> tensors,
                                  Engine& engine) {
  std::vector<NamedValues> result;
  result.reserve(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    result.push_back({names[i].name, names[i].shape, engine.values(tensors[i])});
  }
  return result;
}

}  // namespace

void check_flags(std::span<const std::string> flags) { parse(flags); }

TrainedModel train(std::span<const std::string> flags, const std::optional<ArrayData>& arrays,
                   const Hooks& hooks) {
  cli::TrainRequest request = parse(flags);
  if (arrays) {
    request.config.data.name = "arrays";
    request.config.data.arrays = arrays;
  }
  cli::RunFiles files(request);
  if (!request.config.edition) request.config.edition = files.stored_edition();
  struct Stopped {};
  request.config.data.poll = [&] {
    if (hooks.should_stop()) throw Stopped();
  };
  std::optional<Experiment> loaded;
  try {
    loaded.emplace(request.config);
  } catch (const Stopped&) {
    return {};
  }
  Experiment& experiment = *loaded;
  for (const std::string& warning : experiment.warnings()) hooks.warn(warning);
  if (hooks.should_stop()) return {};  // Before any file is replaced.

  std::vector<Observer*> observers;
  std::optional<SolverState> resumed = files.open(experiment, observers);
  if (const auto warning = files.warning()) hooks.warn(*warning);
  std::unique_ptr<Observer> report;
  if (request.log_steps) report = cli::make_original_log(experiment);
  if (request.json) report = cli::make_json_report();
  if (report) observers.push_back(report.get());
  HookObserver caller(hooks);
  observers.push_back(&caller);  // Last, so that an epoch is in the files before it is heard of.

  const Summary summary = experiment.run(observers, std::move(resumed));
  std::fflush(stdout);
  const Model& model = experiment.model();
  return {read_out(model.parameters(), summary.parameters, experiment.problem().engine),
          read_out(model.buffers(), summary.buffers, experiment.problem().engine)};
}

}  // namespace halp::python
