#include "sweep/columns.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace halp::cli {
namespace {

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

std::optional<double> final_value(const Metric& metric, const RunResult& result) {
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

std::string shell_words(std::span<const std::string> words) {
  const auto is_plain = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
           std::string_view("-_=+.,:/").find(c) != std::string_view::npos;
  };
  std::string text;
  for (const std::string& word : words) {
    if (!text.empty()) text += ' ';
    if (!word.empty() && std::ranges::all_of(word, is_plain)) {
      text += word;
      continue;
    }
    text += '\'';
    for (const char c : word) text += c == '\'' ? std::string(R"('\'')") : std::string(1, c);
    text += '\'';
  }
  return text;
}

Columns::Columns(const Plan& plan)
    : names_{"solver", "format", "exponent_bits", "mantissa_bits", "bits", "seed", "n_epochs"} {
  for (const PlannedRun& run : plan.runs) {
    for (const Label& label : run.labels) add_once(axes_, label.axis);
  }
  std::stable_partition(axes_.begin(), axes_.end(),
                        [](const std::string& axis) { return axis != "seed"; });
  for (const std::string& axis : axes_) add_once(names_, axis);
  settings_ = names_.size();
  names_.insert(names_.end(), {"status", "epochs_done"});
  for (const Metric& metric : metrics) names_.emplace_back(metric.name);
  names_.insert(names_.end(), {"train_seconds", "message", "id", "trace", "command"});
}

std::vector<Cell> Columns::row(const PlannedRun& run, const RunResult& result) const {
  std::vector<Cell> cells;
  cells.reserve(names_.size());
  for (std::size_t i = 0; i < settings_; ++i) cells.push_back(setting(run, names_[i]));
  cells.push_back(text_cell(run_status_names.name(result.status)));
  cells.push_back(number_cell(result.epochs.size()));
  for (const Metric& metric : metrics) cells.push_back(number_cell(final_value(metric, result)));
  double seconds = 0;
  for (const EpochEvent& epoch : result.epochs) seconds += epoch.train_seconds;
  cells.push_back(result.is_done() ? number_cell(seconds) : Cell());
  cells.push_back(text_cell(result.message));
  cells.push_back(text_cell(run.id));
  cells.push_back(result.is_done() ? text_cell(RunPaths("", run.id).trace.string()) : Cell());
  cells.push_back(text_cell("halp train " + shell_words(run.flags)));
  return cells;
}

}  // namespace halp::cli
