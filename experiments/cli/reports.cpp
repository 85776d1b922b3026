#include "reports.hpp"

#include <fmt/format.h>

#include <cmath>
#include <cstdio>
#include <limits>

namespace halp::cli {
namespace {

/// As Python's repr writes a float: the fewest digits that read back exactly.
std::string repr(std::optional<double> value) {
  if (!value || std::isnan(*value)) return "nan";
  const std::string text = fmt::format("{}", *value);
  return text.find_first_of(".ei") == std::string::npos ? text + ".0" : text;
}

class TableReport final : public Observer {
  void on_epoch(const EpochEvent& event) override {
    if (!std::exchange(has_heading_, true)) {
      fmt::print("epoch   train loss    test loss   test accuracy   seconds{}{}\n",
                 event.full_grad_norm ? "   gradient norm" : "",
                 event.train_accuracy ? "   train accuracy" : "");
    }
    fmt::print("{:5}{:#13.6g}{:>13}{:>16}{:10.3f}{}{}\n", event.epoch + 1, event.train_loss,
               event.test_loss ? fmt::format("{:#.6g}", *event.test_loss) : "-",
               event.test_accuracy ? fmt::format("{:.2f}%", 100 * *event.test_accuracy) : "-",
               event.train_seconds,
               event.full_grad_norm ? fmt::format("{:16.2e}", *event.full_grad_norm) : "",
               event.train_accuracy ? fmt::format("{:16.2f}%", 100 * *event.train_accuracy) : "");
    std::fflush(stdout);
  }

  bool has_heading_ = false;
};

class JsonReport final : public Observer {
  static std::string number(std::optional<double> value) {
    return value && std::isfinite(*value) ? repr(value) : "null";
  }

  void on_epoch(const EpochEvent& event) override {
    fmt::print(
        R"({{"epoch": {}, "train_loss": {}, "test_loss": {}, "test_accuracy": {}, )"
        R"("train_seconds": {}{}{}}})"
        "\n",
        event.epoch + 1, number(event.train_loss), number(event.test_loss),
        number(event.test_accuracy), number(event.train_seconds),
        event.full_grad_norm ? R"(, "full_grad_norm": )" + number(event.full_grad_norm) : "",
        event.train_accuracy ? R"(, "train_accuracy": )" + number(event.train_accuracy) : "");
    std::fflush(stdout);
  }
};

class OriginalLog final : public Observer {
 public:
  explicit OriginalLog(const Experiment& experiment)
      : logs_rate_(find_solver(experiment.config().solver.solver).family != Family::bit_centered) {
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

}  // namespace halp::cli
