#include "minbits_report.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "support/text.hpp"
#include "sweep/summary.hpp"

namespace halp::cli {
namespace {

using namespace sweep;
using Row = std::vector<std::string>;
using Results = std::vector<const RunRecord*>;

std::string bits_text(double bits) { return fmt::format("{:.4g}", bits); }

std::string target_text(const Target& target) {
  std::string text;
  if (target.grad_norm) text = fmt::format("a gradient norm of {} or less", *target.grad_norm);
  if (target.grad_norm && target.accuracy) text += " and ";
  if (target.accuracy)
    text += fmt::format("a test accuracy of {:g}% or more", 100 * *target.accuracy);
  return text;
}

/// The results of a recipe with those of these seeds that were run; or with all, if none is given.
Results results_of(const SearchReport& report, const Recipe& recipe, const Seeds& seeds = {}) {
  Results results;
  for (const auto& [seed, tried] : report.tried.at(recipe).runs) {
    if (seeds.empty() || std::ranges::count(seeds, seed) > 0) results.push_back(&tried.result);
  }
  return results;
}

std::string worst_text(const Results& results, Measure measure) {
  std::vector<double> values;
  for (const RunRecord* result : results) {
    if (result->status == RunStatus::diverged) return "diverged";
    const std::optional<double> value = measured(*result, measure);
    if (!value) return "not finite";
    values.push_back(*value);
  }
  return measure == &EpochEvent::full_grad_norm
             ? fmt::format("{:.2e}", std::ranges::max(values))
             : fmt::format("{:.2f}%", 100 * std::ranges::min(values));
}

/// Adds a cell for each measure of the target: its heading, or the worst of some results.
Row with_measures(Row row, const Target& target, const Results& results = {}) {
  const auto add = [&](const char* heading, Measure measure) {
    row.push_back(results.empty() ? heading : worst_text(results, measure));
  };
  if (target.grad_norm) add("gradient norm", &EpochEvent::full_grad_norm);
  if (target.accuracy) add("test accuracy", &EpochEvent::test_accuracy);
  return row;
}

std::string remark(const SearchReport& report, FormatIndex format) {
  const FormatSpace& space = report.request.space;
  const std::vector<FormatIndex>& best = report.found.single.best;
  if (report.request.per_layer) return report.answer() == Recipe{format} ? "<- fewest bits" : "";
  if (std::ranges::count(best, format) > 0) return "<- fewest bits";
  if (best.empty() || space.is_named()) return "";
  return space.formats()[format].bits == space.formats()[best[0]].bits - 1 ? "<- one bit fewer"
                                                                           : "";
}

std::string format_table(const SearchReport& report) {
  const Target& target = report.request.target;
  std::vector<Row> rows{with_measures({"bits", "format"}, target)};
  rows[0].insert(rows[0].end(), {"reached", ""});
  for (const FormatIndex index : report.formats_tried()) {
    const Candidate& format = report.request.space.formats()[index];
    const Results results = results_of(report, {index});
    const auto reached =
        std::ranges::count_if(results, [&](const auto* each) { return target.is_reached(*each); });
    Row& row =
        rows.emplace_back(with_measures({bits_text(format.bits), format.name}, target, results));
    const char* word = reached > 0 ? "yes" : "no";
    row.push_back(results.size() > 1 ? fmt::format("{}/{}", reached, results.size()) : word);
    row.push_back(remark(report, index));
  }
  return lay_out(rows, 2, rows[0].size() - 1);
}

std::string no_format_text(const MinbitsRequest& request) {
  const std::string target = target_text(request.target);
  if (request.space.is_named()) return fmt::format("None of the formats reaches {}.\n", target);
  return fmt::format("Not even {} reaches {}.\n", request.space.formats().back().name, target);
}

std::string single_text(const SearchReport& report) {
  const MinbitsRequest& request = report.request;
  const std::vector<Candidate>& formats = request.space.formats();
  const FormatSearch& search = report.found.single;
  const std::size_t seeds = request.seeds.size();
  std::string text = format_table(report) + '\n';
  text += fmt::format("Tried {} of the {}{}{}.\n", report.formats_tried().size(),
                      counted(formats.size(), "format"),
                      request.space.is_named()
                          ? ", narrowest first"
                          : fmt::format(" from {} to {}", formats[0].name, formats.back().name),
                      seeds > 1 ? fmt::format(", and shown the worst of {} seeds", seeds) : "");
  for (const auto& [wide, small] : search.contradictions) {
    text +=
        fmt::format("{} fails although {} succeeds.\n", formats[wide].name, formats[small].name);
  }
  if (!search.contradictions.empty()) {
    text += "So more bits can do worse here, and a format that was not tried may do with fewer.\n";
  }
  if (search.best.empty()) return text + no_format_text(request);
  Row names;
  for (const FormatIndex best : search.best) names.push_back(formats[best].name);
  if (request.space.is_named()) {
    text += fmt::format("Flags: {}\n", flags_text(request.settings_for({search.best[0]})));
  }
  return text + fmt::format("Fewest bits for {}: {}, as {}.\n", target_text(request.target),
                            bits_text(formats[search.best[0]].bits), fmt::join(names, ", "));
}

std::string layer_table(const MinbitsRequest& request, const Recipe& recipe) {
  std::vector<Role> roles;
  std::vector<Row> rows{{"layer"}};
  for (const Role role : all_roles) {
    if (std::ranges::count(request.parts, role, &Part::role) == 0) continue;
    roles.push_back(role);
    rows[0].emplace_back(role_names.name(role));
  }
  rows[0].emplace_back("values");
  std::size_t values = 0;
  for (std::size_t i = 0; i < request.parts.size(); ++i) {
    const Part& part = request.parts[i];
    if (i == 0 || part.layer != request.parts[i - 1].layer) {
      rows.emplace_back(rows[0].size(), "-")[0] = one_line(part.layer);
      values = 0;
    }
    const auto column = 1 + std::ranges::find(roles, part.role) - roles.begin();
    rows.back().at(column) = request.space.formats()[recipe.format_of(i)].name;
    rows.back().back() = std::to_string(values += part.values);
  }
  return lay_out(rows, roles.size() + 1, roles.size() + 2);
}

std::string confirmation_table(const SearchReport& report) {
  const MinbitsRequest& request = report.request;
  std::vector<Row> rows{with_measures({"tested", "fresh seeds", "mean bits"}, request.target)};
  rows[0].emplace_back();
  for (const auto& [recipe, seeds, passed] : report.found.confirmations) {
    const std::string name = recipe.parts.empty()
                                 ? request.space.formats()[recipe.common].name
                                 : fmt::format("trial {}", report.tried.at(recipe).trial);
    rows.push_back(
        with_measures({name, seeds_text(seeds), fmt::format("{:.2f}", request.bits_of(recipe))},
                      request.target, results_of(report, recipe, seeds)));
    rows.back().emplace_back(passed ? "confirmed" : "missed");
  }
  return lay_out(rows, 2, rows[0].size() - 1);
}

std::string per_layer_text(const SearchReport& report) {
  const MinbitsRequest& request = report.request;
  const std::optional<Recipe> answer = report.answer();
  const std::string target = target_text(request.target);
  const bool by_layer = answer && !answer->parts.empty();
  std::string text = (by_layer ? layer_table(request, *answer) : format_table(report)) + '\n';
  if (!report.found.confirmations.empty()) text += confirmation_table(report) + '\n';
  std::size_t runs = 0;
  for (const auto& entry : report.tried) runs += entry.second.runs.size();
  const std::size_t singles = report.formats_tried().size();
  text += fmt::format(
      "Tried {} and {}, in {}. The search began with {} {}, and the worst seed is shown.\n",
      counted(singles, "single format"), counted(report.tried.size() - singles, "per-layer recipe"),
      counted(runs, "run"), request.seeds.size() > 1 ? "the seeds" : "the seed",
      seeds_text(request.seeds));
  if (report.found.single.best.empty()) return text + no_format_text(request);
  if (!answer) {
    return text + fmt::format(
                      "No format was confirmed: whether a run reaches {} depends on its seed. Ease "
                      "the target, or train for longer.\n",
                      target);
  }
  const Candidate& single = request.space.formats()[answer->common];
  text += fmt::format("Flags: {}\n", one_line(flags_text(request.settings_for(*answer))));
  if (!by_layer) {
    return text +
           fmt::format(
               "Fewest bits for {}: {}, as {}. No per-layer recipe with fewer was confirmed.\n",
               target, bits_text(single.bits), single.name);
  }
  return text +
         fmt::format("Fewest bits for {}: {:.2f} a value on average, against {} for {} alone.\n",
                     target, request.bits_of(*answer), bits_text(single.bits), single.name);
}

}  // namespace

std::vector<FormatIndex> SearchReport::formats_tried() const {
  std::vector<FormatIndex> formats;
  for (const auto& entry : tried) {
    if (entry.first.parts.empty()) formats.push_back(entry.first.common);
  }
  std::ranges::stable_sort(formats, {}, [this](FormatIndex i) { return request.bits_of({i}); });
  return formats;
}

std::string search_text(const SearchReport& report) {
  return report.request.per_layer ? per_layer_text(report) : single_text(report);
}

}  // namespace halp::cli
