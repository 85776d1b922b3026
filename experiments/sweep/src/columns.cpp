#include "columns.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

namespace halp::sweep {
namespace {

constexpr std::array first_names{"solver", "format", "exponent_bits", "mantissa_bits",
                                 "bits",   "seed",   "n_epochs"};
constexpr std::array last_names{"train_seconds", "message", "id", "trace", "command"};

/// The cause of a failure is not for sharing if it may hold a path, or quote a file.
std::string shared_message(const PlannedRun& run, const RunRecord& result) {
  const bool is_private = result.status == RunStatus::failed &&
                          result.message.find_first_of("/'\"") != std::string::npos;
  return is_private ? "see " + RunPaths("", run.id).failure.string() : result.message;
}

Cell text_cell(std::string_view text) {
  return text.empty() ? Cell() : Cell{Cell::text, std::string(text)};
}

Cell number_cell(std::optional<double> value) {
  return value && std::isfinite(*value) ? Cell{Cell::number, fmt::format("{}", *value)} : Cell();
}

void add_once(std::vector<std::string>& names, const std::string& name) {
  if (std::ranges::find(names, name) == names.end()) names.push_back(name);
}

}  // namespace

const std::vector<Metric>& final_metrics() {
  static const std::vector<Metric> chosen = [] {
    std::vector<Metric> all(metrics.begin(), metrics.end());
    std::erase_if(all, [](const Metric& metric) { return metric.unit == Metric::Unit::seconds; });
    std::ranges::stable_sort(all, {}, &Metric::unit);
    return all;
  }();
  return chosen;
}

std::optional<double> final_value(const Metric& metric, const RunRecord& result) {
  if (result.status != RunStatus::finished) return std::nullopt;
  const std::optional<double> value = metric.of(result.epochs.back());
  return value && std::isfinite(*value) ? value : std::nullopt;
}

Cell setting(const PlannedRun& run, std::string_view axis) {
  const auto label = std::ranges::find(run.labels, axis, &Label::axis);
  // These columns hold numbers, even where the file has `false` or a spelling such as "07".
  const bool as_used =
      axis == "seed" || axis == "n_epochs" || axis == "exponent_bits" || axis == "mantissa_bits";
  if (label != run.labels.end() && (label->number || !as_used) &&
      (axis != "solver" || label->value != "default")) {
    return {label->number ? Cell::number : Cell::text, label->value};
  }
  if (axis == "solver") return text_cell(run.solver);
  if (axis == "format") return text_cell(run.format);
  if (axis == "exponent_bits") return number_cell(run.exponent_bits);
  if (axis == "mantissa_bits") return number_cell(run.mantissa_bits);
  if (axis == "bits") return number_cell(run.bits);
  if (axis == "seed") return number_cell(run.seed);
  return axis == "n_epochs" ? number_cell(run.epochs) : Cell();
}

bool is_summary_heading(std::string_view line) {
  return line.starts_with(fmt::format("{},", fmt::join(first_names, ","))) &&
         line.ends_with(fmt::format(",{}", fmt::join(last_names, ",")));
}

Columns::Columns(const Plan& plan)
    : names_(first_names.begin(), first_names.end()), shared_labels_(shared_labels(plan)) {
  for (const PlannedRun& run : plan.runs) {
    for (const Label& label : run.labels) add_once(axes_, label.axis);
  }
  std::stable_partition(axes_.begin(), axes_.end(),
                        [](const std::string& axis) { return axis != "seed"; });
  for (const std::string& axis : axes_) add_once(names_, axis);
  settings_ = names_.size();
  names_.insert(names_.end(), {"status", "epochs_done"});
  for (const Metric& metric : final_metrics()) names_.emplace_back(metric.name);
  names_.insert(names_.end(), last_names.begin(), last_names.end());
}

std::vector<Cell> Columns::row(const PlannedRun& run, const RunRecord& result) const {
  std::vector<Cell> cells;
  cells.reserve(names_.size());
  for (std::size_t i = 0; i < settings_; ++i) {
    Cell& cell = cells.emplace_back(setting(run, names_[i]));
    const auto shared = shared_labels_.find({names_[i], cell.value});
    if (shared != shared_labels_.end()) cell.value = shared->second;
  }
  cells.push_back(text_cell(run_status_names.name(result.status)));
  cells.push_back(number_cell(result.epochs.size()));
  for (const Metric& metric : final_metrics())
    cells.push_back(number_cell(final_value(metric, result)));
  double seconds = 0;
  for (const EpochEvent& epoch : result.epochs) seconds += epoch.train_seconds;
  cells.push_back(result.is_done() ? number_cell(seconds) : Cell());
  cells.push_back(text_cell(shared_message(run, result)));
  cells.push_back(text_cell(run.id));
  cells.push_back(result.is_done() ? text_cell(RunPaths("", run.id).trace.string()) : Cell());
  cells.push_back(text_cell(shared_command(run)));
  return cells;
}

}  // namespace halp::sweep
