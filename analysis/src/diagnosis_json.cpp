// All that a diagnosis reads or writes as JSON, whose header is slow to compile.
#include <nlohmann/json.hpp>

#include "halp/analysis/diagnosis.hpp"
#include "halp/emu/error.hpp"
#include "run_settings.hpp"

namespace halp {

using Json = nlohmann::ordered_json;

RunSettings::RunSettings(const std::string& config) {
  const Json settings = Json::parse(config, nullptr, false);
  if (!settings.is_object()) throw InputError("the trace is damaged: its config is no JSON object");
  for (const auto& [key, value] : settings.items()) {
    keys_.insert(key);
    if (value.is_string()) texts_[key] = value.get<std::string>();
    if (value.is_number() || value.is_boolean()) {
      numbers_[key] =
          value.is_boolean() ? static_cast<double>(value.get<bool>()) : value.get<double>();
    }
    if (key != "lr_milestones") continue;
    for (const Json& epoch : value) {
      if (epoch.is_number()) milestones_.push_back(epoch.get<double>());
    }
  }
}

std::string diagnosis_json(const Diagnosis& diagnosis) {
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
  for (const auto& [cause, title, evidence, flags] : diagnosis.findings) {
    json["findings"].push_back({{"cause", cause_names.name(cause)},
                                {"title", title},
                                {"evidence", evidence},
                                {"flags", flags}});
  }
  json["notes"] = diagnosis.notes;
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace halp
