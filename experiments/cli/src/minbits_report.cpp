#include "minbits_report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

namespace halp::cli {
namespace {

using namespace sweep;
using Json = nlohmann::ordered_json;
using Measure = std::optional<double> EpochEvent::*;

std::optional<double> measured(const RunRecord& result, Measure measure) {
  if (result.status != RunStatus::finished) return std::nullopt;
  const std::optional<double> value = result.epochs.back().*measure;
  return value && std::isfinite(*value) ? value : std::nullopt;
}

template <class Items, class Text>
std::string comma_list(const Items& items, const Text& text_of) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : ", ") + text_of(item);
  return text;
}

std::string percent_text(double share) { return fmt::format("{:.2f}%", 100 * share); }

std::string target_text(const Target& target) {
  std::string text;
  if (target.grad_norm) text = fmt::format("a gradient norm of {} or less", *target.grad_norm);
  if (target.grad_norm && target.accuracy) text += " and ";
  if (target.accuracy)
    text += fmt::format("a test accuracy of {:g}% or more", 100 * *target.accuracy);
  return text;
}

/// The column of a measure: its worst value over the seeds.
std::string worst_text(const std::vector<TriedRun>& runs, Measure measure) {
  const bool is_norm = measure == &EpochEvent::full_grad_norm;
  std::vector<double> values;
  for (const TriedRun& tried : runs) {
    if (tried.result.status == RunStatus::diverged) return "diverged";
    const std::optional<double> value = measured(tried.result, measure);
    if (!value) return "not finite";
    values.push_back(*value);
  }
  return is_norm ? fmt::format("{:.2e}", std::ranges::max(values))
                 : percent_text(std::ranges::min(values));
}

std::string_view remark(const BitSearch& search, Widths widths) {
  if (search.best.empty()) return "";
  if (std::ranges::count(search.best, widths) > 0) return "  <- fewest bits";
  return widths.bits() == search.best[0].bits() - 1 ? "  <- one bit fewer" : "";
}

std::string search_table(const SearchReport& report) {
  const Target& target = report.target;
  const auto line = [&](const auto& bits, std::string_view format, std::string_view norm,
                        std::string_view accuracy, std::string_view reached, std::string_view end) {
    return fmt::format("{:>4}  {:6}{}{}{:>9}{}\n", bits, format,
                       target.grad_norm ? fmt::format("{:>15}", norm) : "",
                       target.accuracy ? fmt::format("{:>15}", accuracy) : "", reached, end);
  };
  std::vector<Widths> formats;
  formats.reserve(report.runs.size());
  for (const auto& entry : report.runs) formats.push_back(entry.first);
  std::ranges::stable_sort(formats, {}, &Widths::bits);
  std::string text = line("bits", "format", "gradient norm", "test accuracy", "reached", "");
  for (const Widths widths : formats) {
    const std::vector<TriedRun>& runs = report.runs.at(widths);
    const auto reached = std::ranges::count_if(
        runs, [&](const TriedRun& tried) { return target.is_reached(tried.result); });
    const char* word = reached > 0 ? "yes" : "no";
    text += line(widths.bits(), widths.name(), worst_text(runs, &EpochEvent::full_grad_norm),
                 worst_text(runs, &EpochEvent::test_accuracy),
                 runs.size() > 1 ? fmt::format("{}/{}", reached, runs.size()) : word,
                 remark(report.search, widths));
  }
  return text;
}

int formats_in_range(const SearchReport& report) {
  return (report.most.exponent - report.least.exponent + 1) *
         (report.most.mantissa - report.least.mantissa + 1);
}

Json or_null(std::optional<double> value) { return value ? Json(*value) : Json(); }

Json format_json(Widths widths) {
  return {{"format", widths.name()},
          {"exponent_bits", widths.exponent},
          {"mantissa_bits", widths.mantissa},
          {"bits", widths.bits()}};
}

Json run_json(Widths widths, const TriedRun& tried, const Target& target) {
  Json json = format_json(widths);
  json["seed"] = tried.run.seed;
  json["status"] = run_status_names.name(tried.result.status);
  json["full_grad_norm"] = or_null(measured(tried.result, &EpochEvent::full_grad_norm));
  json["test_accuracy"] = or_null(measured(tried.result, &EpochEvent::test_accuracy));
  json["reached"] = target.is_reached(tried.result);
  json["id"] = tried.run.id;
  return json;
}

}  // namespace

bool Target::is_reached(const RunRecord& result) const {
  // A measure that is missing compares false, as NaN does.
  return (!grad_norm ||
          measured(result, &EpochEvent::full_grad_norm).value_or(NAN) <= *grad_norm) &&
         (!accuracy || measured(result, &EpochEvent::test_accuracy).value_or(NAN) >= *accuracy);
}

std::string search_text(const SearchReport& report) {
  const BitSearch& search = report.search;
  const std::size_t seeds = report.runs.begin()->second.size();
  std::string text = search_table(report) + '\n';
  text += fmt::format("Tried {} of the {} formats from {} to {}{}.\n", report.runs.size(),
                      formats_in_range(report), report.least.name(), report.most.name(),
                      seeds > 1 ? fmt::format(", and shown the worst of {} seeds", seeds) : "");
  for (const auto& [wide, small] : search.contradictions) {
    text += fmt::format("{} fails although {} succeeds.\n", wide.name(), small.name());
  }
  if (!search.contradictions.empty()) {
    text += "So more bits can do worse here, and a format that was not tried may do with fewer.\n";
  }
  if (search.best.empty()) {
    return text +
           fmt::format("Not even {} reaches {}.\n", report.most.name(), target_text(report.target));
  }
  return text + fmt::format("Fewest bits for {}: {}, as {}.\n", target_text(report.target),
                            search.best[0].bits(),
                            comma_list(search.best, std::mem_fn(&Widths::name)));
}

std::string search_json(const SearchReport& report) {
  const BitSearch& search = report.search;
  Json json{{"bits", search.best.empty() ? Json() : Json(search.best[0].bits())},
            {"best", Json::array()},
            {"target_grad_norm", or_null(report.target.grad_norm)},
            {"target_accuracy", or_null(report.target.accuracy)},
            {"formats_tried", report.runs.size()},
            {"formats_in_range", formats_in_range(report)},
            {"contradictions", Json::array()},
            {"runs", Json::array()}};
  for (const Widths widths : search.best) json["best"].push_back(format_json(widths));
  for (const auto& [wide, small] : search.contradictions) {
    json["contradictions"].push_back({{"fails", wide.name()}, {"succeeds", small.name()}});
  }
  for (const auto& [widths, runs] : report.runs) {
    for (const TriedRun& run : runs) json["runs"].push_back(run_json(widths, run, report.target));
  }
  return json.dump() + '\n';
}

}  // namespace halp::cli
