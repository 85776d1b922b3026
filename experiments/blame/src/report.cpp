#include "blame/report.hpp"

#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "halp/analysis/printable.hpp"
#include "run/reports.hpp"
#include "support/text.hpp"

namespace halp {
namespace {

using Json = nlohmann::ordered_json;

Diagnosis with_findings(const Blame& blame) {
  Diagnosis diagnosis = blame.diagnosis;
  for (const Culprit& culprit : blame.culprits) diagnosis.findings.push_back(culprit.finding);
  return diagnosis;
}

std::string loss_text(double loss) {
  return std::isfinite(loss) ? fmt::format("{:.4g}", loss) : "diverged";
}

/// JSON has no infinity.
Json finite_or_null(std::optional<double> x) { return x && std::isfinite(*x) ? Json(*x) : Json(); }

}  // namespace

std::string trial_text(const TrialResult& trial) {
  if (!trial.refusal.empty()) {
    return printable(fmt::format("{}: refused, as {}", trial.change, trial.refusal));
  }
  std::string text =
      fmt::format("{}, {}: loss {} (the run: {})", trial.change, counted(trial.steps, "step"),
                  loss_text(trial.loss), loss_text(trial.run_loss));
  if (trial.gradient_norm && trial.run_gradient_norm) {
    text +=
        fmt::format(", gradient {:.2g} ({:.2g})", *trial.gradient_norm, *trial.run_gradient_norm);
  }
  return printable(text);
}

std::string blame_text(const Blame& blame) {
  return diagnosis_text(with_findings(blame)) + '\n' +
         report_paragraph(
             "cost", fmt::format("{}, for {:.2g} times the run's cost, of {:g} allowed",
                                 counted(blame.trials.size(), "trial"), blame.cost, blame.budget));
}

std::string blame_json(const Blame& blame) {
  Json json = Json::parse(diagnosis_json(with_findings(blame)));
  for (std::size_t i = 0; i < blame.culprits.size(); ++i) {
    const Culprit& culprit = blame.culprits[i];
    Json& finding = json["findings"][i];
    finding["effect"] = finite_or_null(culprit.effect);
    finding["steps"] = culprit.steps;
    finding["roles"] = Json::array();
    for (const Role role : culprit.roles) finding["roles"].push_back(role_names.name(role));
    finding["layers"] = culprit.layers;
  }
  json["budget"] = blame.budget;
  json["cost"] = blame.cost;
  json["trials"] = Json::array();
  for (const TrialResult& trial : blame.trials) {
    json["trials"].push_back({{"change", trial.change},
                              {"steps", trial.steps},
                              {"loss", finite_or_null(trial.loss)},
                              {"run_loss", finite_or_null(trial.run_loss)},
                              {"gradient_norm", finite_or_null(trial.gradient_norm)},
                              {"run_gradient_norm", finite_or_null(trial.run_gradient_norm)},
                              {"refusal", trial.refusal.empty() ? Json() : Json(trial.refusal)}});
  }
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace halp
