#include "halp/analysis/trace_rows.hpp"

#include <array>
#include <cmath>

#include "halp/emu/names.hpp"
#include "trace_schema.hpp"

namespace halp {
namespace {

// The first column of each table holds integers.
constexpr std::array recenterings{"recenterings/step", "recenterings/loss",
                                  "recenterings/full_grad_norm", "recenterings/delta_norm"};
constexpr std::array steps{"steps/step", "steps/loss", "steps/regularizer", "steps/grad_norm"};

void add_row(std::span<TraceRows::Column> table, std::size_t index,
             std::initializer_list<double> values) {
  auto column = table.begin();
  column->values.push_back(static_cast<double>(index));
  for (const double value : values) (++column)->values.push_back(value);
}

template <class... Values>
void add_values(TraceRows::Matrix& matrix, Values... values) {
  matrix.values.insert(matrix.values.end(), {static_cast<double>(values)...});
}

}  // namespace

TraceRows::TraceRows() {
  using Paths = std::span<const char* const>;
  for (const Paths table : {Paths(recenterings), Paths(steps)}) {
    for (std::size_t i = 0; i < table.size(); ++i) columns_.push_back({table[i], i == 0});
  }
  columns_.push_back({"epochs/epoch", true});
  for (const Metric& metric : metrics) columns_.push_back({std::string("epochs/") + metric.name});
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
  auto column = columns().last(metrics.size() + 1).begin();
  column->values.push_back(static_cast<double>(event.epoch + 1));
  for (const Metric& metric : metrics) (++column)->values.push_back(metric.of(event).value_or(NAN));
}

std::vector<EpochEvent> TraceRows::epochs() const {
  const std::span table = columns().last(metrics.size());
  std::vector<EpochEvent> events(table[0].values.size());
  for (std::size_t i = 0; i < events.size(); ++i) {
    events[i].epoch = i;
    for (std::size_t k = 0; k < table.size(); ++k)
      metrics.at(k).read(events[i], table[k].values.at(i));
  }
  return events;
}

void TraceRows::fill_missing_metrics() {
  const std::span table = columns().last(metrics.size() + 1);
  for (Column& column : table) column.values.resize(table[0].values.size(), NAN);
}

}  // namespace halp
