#include "halp/analysis/trace_rows.hpp"

#include <array>
#include <limits>

namespace halp {
namespace {

// The first column of each table holds integers.
constexpr std::array recenterings{"recenterings/step", "recenterings/loss",
                                  "recenterings/full_grad_norm", "recenterings/delta_norm"};
constexpr std::array steps{"steps/step", "steps/loss", "steps/regularizer", "steps/grad_norm"};
constexpr std::array epochs{"epochs/epoch",         "epochs/train_loss",    "epochs/test_loss",
                            "epochs/test_accuracy", "epochs/train_seconds", "epochs/full_grad_norm",
                            "epochs/train_accuracy"};

void add_row(std::span<TraceRows::Column> table, std::size_t index,
             std::initializer_list<std::optional<double>> values) {
  auto column = table.begin();
  column->values.push_back(static_cast<double>(index));
  for (const std::optional<double> value : values) {
    (++column)->values.push_back(value.value_or(std::numeric_limits<double>::quiet_NaN()));
  }
}

}  // namespace

TraceRows::TraceRows() {
  using Paths = std::span<const char* const>;
  for (const Paths table : {Paths(recenterings), Paths(steps), Paths(epochs)}) {
    for (std::size_t i = 0; i < table.size(); ++i) columns_.push_back({table[i], i == 0});
  }
}

void TraceRows::on_recentering(const RecenteringEvent& event) {
  add_row(columns(), event.step, {event.loss, event.full_grad_norm, event.delta_norm});
}

void TraceRows::on_step(const StepEvent& event) {
  add_row(columns().subspan(recenterings.size()), event.step,
          {event.loss, event.regularizer, event.grad_norm});
}

void TraceRows::on_epoch(const EpochEvent& event) {
  add_row(columns().last(epochs.size()), event.epoch + 1,
          {event.train_loss, event.test_loss, event.test_accuracy, event.train_seconds,
           event.full_grad_norm, event.train_accuracy});
}

}  // namespace halp
