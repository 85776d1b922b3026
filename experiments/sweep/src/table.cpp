// The table with which a sweep ends.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "columns.hpp"
#include "sweep/summary.hpp"

namespace halp::sweep {
namespace {

using TableRow = std::vector<std::string>;

/// The runs that differ only in their seeds.
struct SeedGroup {
  const PlannedRun* first;
  TableRow values;  // On each axis but the seed.
  std::vector<const RunRecord*> results{};

  std::size_t count(RunStatus status) const {
    return std::ranges::count(results, status, &RunRecord::status);
  }
};

std::vector<SeedGroup> group_by_setting(const Plan& plan, std::span<const RunRecord> results,
                                        const TableRow& axes) {
  std::vector<SeedGroup> settings;
  std::map<TableRow, std::size_t> positions;
  for (std::size_t i = 0; i < results.size(); ++i) {
    TableRow values;
    for (const std::string& axis : axes) values.push_back(setting(plan.runs[i], axis).value);
    const auto [place, is_new] = positions.try_emplace(values, settings.size());
    if (is_new) settings.push_back({&plan.runs[i], std::move(values)});
    settings[place->second].results.push_back(&results[i]);
  }
  return settings;
}

/// The mean over the seeds that finished and, if `spread`, the sample's standard deviation.
std::string statistic(const Metric& metric, const SeedGroup& setting, bool spread) {
  std::vector<double> values;
  for (const RunRecord* result : setting.results) {
    if (const auto value = final_value(metric, *result)) values.push_back(*value);
  }
  if (values.empty()) return "";
  const auto count = static_cast<double>(values.size());
  double mean = 0;
  double length = 0;
  for (const double value : values) mean += value / count;
  for (const double value : values) length = std::hypot(length, value - mean);
  const bool percent = metric.unit == Metric::Unit::fraction;
  std::string text = percent                             ? fmt::format("{:.2f}", 100 * mean)
                     : metric.unit == Metric::Unit::norm ? fmt::format("{:.2e}", mean)
                                                         : fmt::format("{:#.5g}", mean);
  if (!spread || values.size() == 1) return text;
  const double deviation = length / std::sqrt(count - 1);
  return text + (percent ? fmt::format(" ± {:.2f}", 100 * deviation)
                         : fmt::format(" ± {:.1e}", deviation));
}

std::string heading(const Metric& metric) {
  std::string text = metric.name;
  std::ranges::replace(text, '_', ' ');
  return metric.unit == Metric::Unit::fraction ? text + " %" : text;
}

/// Such as "1 diverged, 2 missing", or "diverged" if all did.
std::string mishaps(const SeedGroup& setting) {
  std::string text;
  for (const RunStatus status : {RunStatus::diverged, RunStatus::failed, RunStatus::missing}) {
    const std::size_t count = setting.count(status);
    const std::string_view name = run_status_names.name(status);
    if (count == setting.results.size()) return std::string(name);
    if (count > 0) text += fmt::format("{}{} {}", text.empty() ? "" : ", ", count, name);
  }
  return text;
}

std::size_t width_of(std::string_view text) {
  return std::ranges::count_if(text, [](char c) { return (c & 0xc0) != 0x80; });
}

std::string list_settings(const std::vector<SeedGroup>& settings, const TableRow& axes,
                          const std::vector<Metric>& measured) {
  std::vector<TableRow> rows{axes};
  rows[0].emplace_back("seeds");
  for (const Metric& metric : measured) rows[0].push_back(heading(metric));
  rows[0].emplace_back();
  const auto or_dash = [](const std::string& text) { return text.empty() ? "-" : one_line(text); };
  for (const SeedGroup& setting : settings) {
    TableRow& row = rows.emplace_back();
    for (const std::string& value : setting.values) row.push_back(or_dash(value));
    row.push_back(std::to_string(setting.results.size()));
    for (const Metric& metric : measured) row.push_back(or_dash(statistic(metric, setting, true)));
    row.push_back(mishaps(setting));
  }
  return lay_out(rows, axes.size(), rows[0].size() - 1);
}

/// The settings that differ only in their formats, by their exponent and mantissa bits.
struct BitMap {
  std::string title;
  std::map<std::pair<int, int>, const SeedGroup*> cells{};
  bool ambiguous = false;  // Two formats have the same widths.
};

std::string draw(const BitMap& map, const Metric& metric) {
  std::set<int> exponents;
  std::set<int> mantissas;
  for (const auto& cell : map.cells) {
    exponents.insert(cell.first.first);
    mantissas.insert(cell.first.second);
  }
  if (map.ambiguous || exponents.size() < 2 || mantissas.size() < 2 ||
      map.cells.size() != exponents.size() * mantissas.size()) {
    return "";
  }
  std::vector<TableRow> rows{{""}};
  for (const int mantissa : mantissas) rows[0].push_back(fmt::format("m{}", mantissa));
  bool marked = false;
  for (const int exponent : exponents) {
    TableRow& row = rows.emplace_back(TableRow{fmt::format("e{}", exponent)});
    for (const int mantissa : mantissas) {
      const SeedGroup& setting = *map.cells.at({exponent, mantissa});
      const std::string mean = statistic(metric, setting, false);
      const std::size_t seeds = setting.results.size();
      const bool partial = !mean.empty() && setting.count(RunStatus::finished) < seeds;
      const char* none = setting.count(RunStatus::diverged) == seeds ? "div" : "-";
      row.push_back(mean.empty() ? none : (partial ? "*" : "") + mean);
      marked = marked || partial;
    }
  }
  return fmt::format("\n{}{}{}\n{}", heading(metric), map.title,
                     marked ? " (* not every seed finished)" : "",
                     lay_out(rows, 1, rows[0].size()));
}

std::string map_bits(const std::vector<SeedGroup>& settings, const TableRow& axes,
                     const Metric& metric) {
  std::vector<BitMap> maps;
  std::map<std::string, std::size_t> positions;
  for (const SeedGroup& setting : settings) {
    const std::string role_axis = swept_role_axis(setting.first->labels);
    std::string title;
    for (std::size_t i = 0; i < axes.size(); ++i) {
      const bool of_format = axes[i] == "format" || axes[i] == role_axis ||
                             axes[i] == "exponent_bits" || axes[i] == "mantissa_bits";
      if (of_format || setting.values[i].empty()) continue;
      title += fmt::format(", {}={}", axes[i], one_line(setting.values[i]));
    }
    const auto [place, is_new] = positions.try_emplace(title, maps.size());
    if (is_new) maps.push_back({title});
    BitMap& map = maps[place->second];
    const std::pair bits(setting.first->exponent_bits, setting.first->mantissa_bits);
    if (!map.cells.try_emplace(bits, &setting).second) map.ambiguous = true;
  }
  std::string text;
  for (const BitMap& map : maps) text += draw(map, metric);
  return text;
}

}  // namespace

std::string lay_out(const std::vector<TableRow>& rows, std::size_t first_number,
                    std::size_t end_number) {
  std::vector<std::size_t> widths(rows[0].size());
  for (const TableRow& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], width_of(row[i]));
  }
  std::string text;
  for (const TableRow& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string gap(widths[i] - width_of(row[i]), ' ');
      text += (i >= first_number && i < end_number ? gap + row[i] : row[i] + gap) + "  ";
    }
    text.erase(text.find_last_not_of(' ') + 1) += '\n';
  }
  return text;
}

std::string summary_table(const Plan& plan, std::span<const RunRecord> results) {
  TableRow axes = Columns(plan).axes();
  std::erase(axes, "seed");
  const std::vector<SeedGroup> settings = group_by_setting(plan, results, axes);
  std::vector<Metric> measured;
  for (const Metric& metric : final_metrics()) {
    const auto has_it = [&](const RunRecord& run) { return final_value(metric, run).has_value(); };
    if (std::ranges::any_of(results, has_it)) measured.push_back(metric);
  }
  std::string text = list_settings(settings, axes, measured);
  // Without either of the two that say most, the loss must do.
  std::vector<Metric> mapped = measured;
  std::erase_if(mapped, [](const Metric& metric) {
    return metric.unit != Metric::Unit::norm && std::string_view(metric.name) != "test_accuracy";
  });
  if (mapped.empty()) mapped.push_back(metrics[0]);
  for (const Metric& metric : mapped) text += map_bits(settings, axes, metric);
  return text;
}

}  // namespace halp::sweep
