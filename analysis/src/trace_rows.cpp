#include "halp/analysis/trace_rows.hpp"

#include <array>
#include <cmath>
#include <limits>

#include "halp/emu/names.hpp"
#include "trace_schema.hpp"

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

template <class... Values>
void add_values(TraceRows::Matrix& matrix, Values... values) {
  matrix.values.insert(matrix.values.end(), {static_cast<double>(values)...});
}

}  // namespace

TraceRows::TraceRows() {
  using Paths = std::span<const char* const>;
  for (const Paths table : {Paths(recenterings), Paths(steps), Paths(epochs)}) {
    for (std::size_t i = 0; i < table.size(); ++i) columns_.push_back({table[i], i == 0});
  }
  for (const schema::Matrix& matrix : schema::growing) {
    matrices_.push_back({matrix.path, matrix.columns().size()});
  }
}

std::size_t TraceRows::position_of(const std::string& name) {
  const auto [place, added] = positions_.try_emplace(name, names_.size());
  if (added) names_.push_back(name);
  return place->second;
}

// The matrices and their columns are in the order of trace_schema.hpp.
void TraceRows::on_statistics(const StatisticsEvent& event) {
  const auto add_named = [&](std::size_t matrix, const std::string& tensor, auto... values) {
    add_values(matrices_[matrix], event.step, position_of(tensor), values...);
  };
  for (const ExponentHistogram& h : event.histograms) {
    add_named(0, h.tensor, position_of(format_spec(h.format)), h.scale, h.before_rounding,
              h.format.min_positive(), h.format.min_normal(), h.format.max(), h.zeros, h.non_finite,
              h.top.value_or(0));
    for (const std::size_t count : h.counts) add_values(matrices_[0], count);
  }
  for (const StoreStatistics& s : event.stores) {
    add_named(1, s.tensor, position_of(format_spec(s.format)), s.scale, s.stores, s.elements,
              s.overflow, s.saturated, s.underflow, s.subnormal, s.updates, s.lost);
    for (const double squares : {s.squares, s.error_squares, s.update_squares, s.lost_squares,
                                 s.saturated_squares, s.underflow_squares}) {
      add_values(matrices_[1], std::sqrt(squares));
    }
  }
  for (const TensorStatistics& t : event.tensors) {
    add_named(2, t.tensor, t.elements, t.center_norm, t.delta_norm, t.full_grad_norm, t.scale,
              t.fold_error, t.fold_lost);
  }
  for (const GradientError& e : event.error_budget) {
    add_named(3, e.tensor, e.gradient_norm, e.sampling_error, e.sampling_variance, e.rounding_error,
              e.total_error);
  }
  if (event.snapshot) add_values(matrices_[4], event.step, event.snapshot->loss);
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
