#include "run/objective_run.hpp"

#include <nlohmann/json.hpp>

#include "halp/analysis/trace.hpp"
#include "halp/experiments/data_places.hpp"
#include "halp/experiments/experiment.hpp"
#include "kept_data.hpp"

namespace halp {
namespace {

using Json = nlohmann::ordered_json;

constexpr const char* model_name = "function";

std::string text_at(const std::string& record, const char* key) {
  const Json config = Json::parse(record, nullptr, false);
  return config.contains(key) && config[key].is_string() ? config[key].get<std::string>() : "";
}

/// Writes the files once the run has its first centre, after which nothing refuses it.
class Files final : public Observer {
 public:
  Files(const ObjectiveSpec& spec, const FiniteSum& sum, const std::string& config)
      : spec_(spec),
        sum_(sum),
        config_(config),
        place_(require_writable_trace(spec.trace.value(),
                                      spec.force ? IfExists::replace : IfExists::refuse)) {
    require_room_for_kept_data(place_.path, spec.force);
  }

  bool were_written() const { return writer_.has_value(); }

 private:
  Watch watch() const override { return {.statistics = true, .snapshots = true}; }
  void on_statistics(const StatisticsEvent& event) override {
    if (!writer_) {
      writer_.emplace(place_, config_, sum_, watch());
      keep_function(place_.path, spec_.function, spec_.solver.automatic.value().penalties);
    }
    writer_->on_statistics(event);
  }
  void on_recentering(const RecenteringEvent& event) override {
    writer_.value().on_recentering(event);
  }
  void on_epoch(const EpochEvent& event) override { writer_.value().on_epoch(event); }
  void on_end(const Summary& summary) override {
    if (writer_) writer_->on_end(summary);
  }

  const ObjectiveSpec& spec_;
  const FiniteSum& sum_;
  const std::string& config_;
  TracePlace place_;
  std::optional<TraceWriter> writer_;
};

}  // namespace

ObjectiveResult run_objective(const ObjectiveSpec& spec, Observer& observer) {
  const DefaultFloatEnvironment environment;
  require_valid(spec.solver);
  Engine engine(make_cpu_backend(spec.threads));
  const TracedObjective sum(engine, spec.function);
  Json record = Json::parse(describe(model_name, sum, spec.solver));
  if (spec.trace) {
    record["data_checksum"] =
        checksum_text(checksum_of(spec.function, spec.solver.automatic.value().penalties));
  }
  const std::string config = record.dump();

  TraceRows rows;
  std::vector<Observer*> observers{&observer, &rows};
  std::optional<Files> files;
  if (spec.trace) observers.push_back(&files.emplace(spec, sum, config));
  Minimum minimum = minimize(engine, sum, spec.solver, observers);
  Trace trace = files && files->were_written() ? read_trace(spec.trace.value())
                                               : make_trace(rows, config, minimum.summary);
  return {std::move(minimum), std::move(trace)};
}

bool is_objective_run(const std::string& record) { return text_at(record, "model") == model_name; }

std::unique_ptr<RebuiltObjective> rebuild_objective(const std::string& record,
                                                    const std::filesystem::path& trace,
                                                    const std::filesystem::path& data_directory,
                                                    int threads) {
  const KeptData kept = read_kept_data(trace, data_directory);
  const TracedFunction function = restore_function(kept);
  if (checksum_text(checksum_of(function, kept.arrays.at(0))) != text_at(record, "data_checksum")) {
    throw InputError("the data beside the trace are not the run's: their checksum differs");
  }
  auto rebuilt = std::make_unique<RebuiltObjective>(function, threads);
  rebuilt->options = {.solver = "halp",
                      .precision = PrecisionPolicy::uniform(
                          {formats::fp32, Rounding::near, Scaling::tensor}, formats::fp64),
                      .automatic = Automatic{.penalties = kept.arrays[0]}};
  return rebuilt;
}

}  // namespace halp
