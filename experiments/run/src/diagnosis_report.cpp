// A diagnosis as text and as JSON.
#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <sstream>

#include "halp/analysis/printable.hpp"
#include "run/options.hpp"
#include "run/reports.hpp"
#include "support/shell.hpp"

namespace halp {
namespace {

constexpr std::size_t margin = 10;
constexpr std::size_t width = 100;

}  // namespace

std::string report_paragraph(std::string_view label, std::string_view text) {
  std::string all;
  std::string line = fmt::format("{:{}}", label, margin);
  std::istringstream words(printable(text));
  for (std::string word; words >> word;) {
    if (line.size() > margin && line.size() + word.size() >= width) {
      all += std::exchange(line, std::string(margin, ' ')) + '\n';
    }
    line += (line.size() > margin ? " " : "") + word;
  }
  return all + line + '\n';
}

std::string advice_flags(std::span<const Advice> advice) {
  std::string text;
  for (const auto& [name, value] : advice) {
    const Option& option = *find_option(name);
    text += fmt::format("{}{}{}{}", text.empty() ? "" : " ",
                        option.alias.empty() ? option.flag() : '-' + option.alias,
                        value.empty() ? "" : " ", value.empty() ? "" : shell_word(value));
  }
  return text;
}

std::string diagnosis_text(const Diagnosis& diagnosis) {
  std::string text = report_paragraph("run", diagnosis.run);
  text += report_paragraph(
      "outcome", fmt::format("{}; epochs {}, steps {}, recenterings {}", diagnosis.outcome,
                             diagnosis.epochs, diagnosis.steps, diagnosis.recenterings));
  if (diagnosis.first && diagnosis.last) {
    text += report_paragraph("progress", fmt::format("{} from {:.3g} to {:.3g}", diagnosis.measure,
                                                     *diagnosis.first, *diagnosis.last));
  }
  if (diagnosis.rate) {
    text += report_paragraph("rate", fmt::format("a factor of {:.3g} per epoch{}", *diagnosis.rate,
                                                 diagnosis.floor ? ", until the floor" : ""));
  }
  text += report_paragraph("verdict", diagnosis.headline);
  for (const Finding& finding : diagnosis.findings) {
    text += '\n' + report_paragraph("warning", finding.title) +
            report_paragraph("evidence", finding.evidence);
    if (!finding.advice.empty()) text += report_paragraph("try", advice_flags(finding.advice));
  }
  if (!diagnosis.notes.empty()) text += '\n';
  for (const std::string& note : diagnosis.notes) text += report_paragraph("note", note);
  return text;
}

std::string diagnosis_json(const Diagnosis& diagnosis) {
  using Json = nlohmann::ordered_json;
  const auto or_null = [](std::optional<double> x) { return x ? Json(*x) : Json(); };
  Json json;
  json["run"] = diagnosis.run;
  json["outcome"] = diagnosis.outcome;
  json["steps"] = diagnosis.steps;
  json["epochs"] = diagnosis.epochs;
  json["recenterings"] = diagnosis.recenterings;
  json["state"] = run_state_names.name(diagnosis.state);
  json["headline"] = diagnosis.headline;
  json["measure"] = diagnosis.measure;
  json["first"] = or_null(diagnosis.first);
  json["last"] = or_null(diagnosis.last);
  json["rate"] = or_null(diagnosis.rate);
  json["floor"] = or_null(diagnosis.floor);
  json["floor_epoch"] = or_null(diagnosis.floor_epoch);
  json["findings"] = Json::array();
  for (const Finding& finding : diagnosis.findings) {
    Json options = Json::object();
    for (const auto& [name, value] : finding.advice)
      options[name] = value.empty() ? Json(true) : Json(value);
    json["findings"].push_back({{"cause", cause_names.name(finding.cause)},
                                {"title", finding.title},
                                {"evidence", finding.evidence},
                                {"flags", advice_flags(finding.advice)},
                                {"options", options}});
  }
  json["notes"] = diagnosis.notes;
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace halp
