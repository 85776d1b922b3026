// A diagnosis as text and as JSON.
#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <sstream>

#include "halp/analysis/printable.hpp"
#include "run/options.hpp"
#include "run/reports.hpp"

namespace halp {
namespace {

constexpr std::size_t margin = 10;
constexpr std::size_t width = 100;

/// Wraps a text beside its label.
std::string paragraph(std::string_view label, std::string_view text) {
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

std::string flags_of(const Finding& finding) {
  std::string text;
  for (const auto& [name, value] : finding.advice) {
    const Option& option = *find_option(name);
    text += fmt::format("{}{}{}{}", text.empty() ? "" : " ",
                        option.alias.empty() ? option.flag() : '-' + option.alias,
                        value.empty() ? "" : " ", value);
  }
  return text;
}

}  // namespace

std::string diagnosis_text(const Diagnosis& diagnosis) {
  std::string text = paragraph("run", diagnosis.run);
  text += paragraph("outcome",
                    fmt::format("{}; epochs {}, steps {}, recenterings {}", diagnosis.outcome,
                                diagnosis.epochs, diagnosis.steps, diagnosis.recenterings));
  if (diagnosis.first && diagnosis.last) {
    text += paragraph("progress", fmt::format("{} from {:.3g} to {:.3g}", diagnosis.measure,
                                              *diagnosis.first, *diagnosis.last));
  }
  if (diagnosis.rate) {
    text += paragraph("rate", fmt::format("a factor of {:.3g} per epoch{}", *diagnosis.rate,
                                          diagnosis.floor ? ", until the floor" : ""));
  }
  text += paragraph("verdict", diagnosis.headline);
  for (const Finding& finding : diagnosis.findings) {
    text += '\n' + paragraph("warning", finding.title) + paragraph("evidence", finding.evidence) +
            paragraph("try", flags_of(finding));
  }
  if (!diagnosis.notes.empty()) text += '\n';
  for (const std::string& note : diagnosis.notes) text += paragraph("note", note);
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
    Json options;
    for (const auto& [name, value] : finding.advice)
      options[name] = value.empty() ? Json(true) : Json(value);
    json["findings"].push_back({{"cause", cause_names.name(finding.cause)},
                                {"title", finding.title},
                                {"evidence", finding.evidence},
                                {"flags", flags_of(finding)},
                                {"options", options}});
  }
  json["notes"] = diagnosis.notes;
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace halp
