#include "run/reports.hpp"

#include <fmt/format.h>

#include <cmath>
#include <cstdio>
#include <cstring>
#include <nlohmann/json.hpp>

namespace halp {
namespace {

/// As Python's repr writes a float: the fewest digits that read back exactly.
std::string repr(std::optional<double> value) {
  if (!value || std::isnan(*value)) return "nan";
  const std::string text = fmt::format("{}", *value);
  return text.find_first_of(".ei") == std::string::npos ? text + ".0" : text;
}

bool is_shown(const Metric& metric, const EpochEvent& event) {
  return !metric.on_request || metric.of(event);
}

std::string cell(const Metric& metric, std::optional<double> value) {
  if (!value) return "-";
  switch (metric.unit) {
    case Metric::Unit::loss: return fmt::format("{:#.6g}", *value);
    case Metric::Unit::fraction: return fmt::format("{:.2f}%", 100 * *value);
    case Metric::Unit::norm: return fmt::format("{:.2e}", *value);
    default: return fmt::format("{:.3f}", *value);
  }
}

class TableReport final : public Observer {
  void on_epoch(const EpochEvent& event) override {
    std::string heading = "epoch";
    std::string row = fmt::format("{:5}", event.epoch + 1);
    for (const Metric& metric : metrics) {
      if (!is_shown(metric, event)) continue;
      const bool is_loss = metric.unit == Metric::Unit::loss;
      const std::size_t width =
          std::max<std::size_t>(std::strlen(metric.label), is_loss ? 10 : 0) + 3;
      heading += fmt::format("{:>{}}", metric.label, width);
      row += fmt::format("{:>{}}", cell(metric, metric.of(event)), width);
    }
    if (!std::exchange(has_heading_, true)) fmt::print("{}\n", heading);
    fmt::print("{}\n", row);
    std::fflush(stdout);
  }

  bool has_heading_ = false;
};

class JsonReport final : public Observer {
  void on_epoch(const EpochEvent& event) override {
    nlohmann::ordered_json row{{"epoch", event.epoch + 1}};
    for (const Metric& metric : metrics) {
      if (is_shown(metric, event)) row[metric.name] = metric.of(event).value_or(NAN);  // As null.
    }
    fmt::print("{}\n", row.dump());
    std::fflush(stdout);
  }
};

class OriginalLog final : public Observer {
 public:
  explicit OriginalLog(const Experiment& experiment)
      : logs_rate_(experiment.config().solver.solver.family != Family::bit_centered) {
    fmt::print("dataset stats: n_batch, batch_size, T  {} {} {}\n", experiment.data().train.size(),
               experiment.config().data.batch_size, experiment.config().solver.period);
  }

 private:
  void on_step(const StepEvent& event) override {
    if (logs_rate_ && event.iteration == 0) {
      fmt::print("INFO:root:lr at epoch {} {}\n", event.epoch, repr(event.learning_rate));
    }
    fmt::print(
        "INFO:root:train loss epoch: {} iter: {} loss: {} grad_norm: {} acc: {} regularizer: {}\n",
        event.epoch, event.iteration, repr(event.loss), repr(event.grad_norm), repr(event.accuracy),
        repr(event.regularizer));
  }

  void on_epoch(const EpochEvent& event) override {
    seconds_ += event.train_seconds;
    fmt::print("INFO:root:Finished train epoch {}\n", event.epoch);
    fmt::print("INFO:root:Test metric acc: {} loss: {}\n", repr(event.test_accuracy),
               repr(event.test_loss));
    if (event.train_accuracy) {
      fmt::print("INFO:root:Train metric acc: {}\n", repr(event.train_accuracy));
    }
    if (event.full_grad_norm) {
      fmt::print("INFO:root:Full gradient norm: {}\n", repr(event.full_grad_norm));
    }
    std::fflush(stdout);
  }

  void on_end(const Summary& /*summary*/) override {
    fmt::print("Elapsed training time:  {}\n", repr(seconds_));
    std::fflush(stdout);
  }

  bool logs_rate_;
  double seconds_ = 0;
};

}  // namespace

std::unique_ptr<Observer> make_table_report() { return std::make_unique<TableReport>(); }
std::unique_ptr<Observer> make_json_report() { return std::make_unique<JsonReport>(); }
std::unique_ptr<Observer> make_original_log(const Experiment& experiment) {
  return std::make_unique<OriginalLog>(experiment);
}

}  // namespace halp
