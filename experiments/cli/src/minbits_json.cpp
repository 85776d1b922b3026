// The JSON of halp minbits. A search's folder keeps it too, where halp.load_sweep finds it.
#include <cmath>
#include <nlohmann/json.hpp>

#include "minbits_report.hpp"

namespace halp::cli {
namespace {

using namespace sweep;
using Json = nlohmann::ordered_json;

Json or_null(std::optional<double> value) { return value ? Json(*value) : Json(); }

Json bits_json(double bits) { return bits == std::floor(bits) ? Json(int(bits)) : Json(bits); }

// A layer's name need not be valid UTF-8.
std::string line_of(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

Json format_json(const Candidate& format) {
  return {{"format", format.name},
          {"exponent_bits", format.widths.exponent},
          {"mantissa_bits", format.widths.mantissa},
          {"bits", bits_json(format.bits)}};
}

Json question(const MinbitsRequest& request) {
  Json names;
  if (request.space.is_named()) {
    for (const Candidate& format : request.space.formats()) names.push_back(format.name);
  }
  return {{"target_grad_norm", or_null(request.target.grad_norm)},
          {"target_accuracy", or_null(request.target.accuracy)},
          {"role", request.role ? Json(role_names.name(*request.role)) : Json()},
          {"formats", names},
          {"formats_in_range", request.space.formats().size()}};
}

/// What tells a recipe from the others of a search.
Json recipe_json(const SearchReport& report, const Recipe& recipe) {
  Json json = format_json(report.request.space.formats()[recipe.common]);
  if (!report.request.per_layer) return json;
  json["trial"] = recipe.parts.empty() ? Json() : Json(report.tried.at(recipe).trial);
  json["mean_bits"] = bits_json(report.request.bits_of(recipe));
  return json;
}

Json per_layer_json(const SearchReport& report) {
  const MinbitsRequest& request = report.request;
  const std::optional<Recipe> answer = report.answer();
  Json json{{"mean_bits", answer ? bits_json(request.bits_of(*answer)) : Json()},
            {"layers", Json::array()},
            {"seeds", request.seeds},
            {"confirmations", Json::array()}};
  for (std::size_t i = 0; answer && i < request.parts.size(); ++i) {
    const auto& [layer, role, values] = request.parts[i];
    const Candidate& format = request.space.formats()[answer->format_of(i)];
    json["layers"].push_back({{"layer", layer},
                              {"role", role_names.name(role)},
                              {"values", values},
                              {"format", format.name},
                              {"bits", bits_json(format.bits)}});
  }
  for (const auto& [recipe, seeds, passed] : report.found.confirmations) {
    Json row = recipe_json(report, recipe);
    row["seeds"] = seeds;
    row["passed"] = passed;
    json["confirmations"].push_back(std::move(row));
  }
  return json;
}

Json runs_json(const SearchReport& report) {
  Json runs = Json::array();
  for (const auto& [recipe, tried] : report.tried) {
    for (const auto& [seed, each] : tried.runs) {
      Json json = recipe_json(report, recipe);
      json["seed"] = seed;
      json["status"] = run_status_names.name(each.result.status);
      json["full_grad_norm"] = or_null(measured(each.result, &EpochEvent::full_grad_norm));
      json["test_accuracy"] = or_null(measured(each.result, &EpochEvent::test_accuracy));
      json["reached"] = report.request.target.is_reached(each.result);
      json["id"] = each.run.id;
      runs.push_back(std::move(json));
    }
  }
  return runs;
}

}  // namespace

std::string question_json(const MinbitsRequest& request) { return line_of(question(request)); }

std::string search_json(const SearchReport& report, bool with_runs) {
  const MinbitsRequest& request = report.request;
  const std::vector<Candidate>& formats = request.space.formats();
  const FormatSearch& single = report.found.single;
  const std::optional<Recipe> answer = report.answer();
  Json json{{"bits", answer ? bits_json(formats[answer->common].bits) : Json()},
            {"best", Json::array()},
            {"flags", answer ? Json(flags_text(request.settings_for(*answer))) : Json()}};
  json.update(question(request));
  json["formats_tried"] = report.formats_tried().size();
  json["contradictions"] = Json::array();
  for (const FormatIndex best : single.best) {
    // Under --per-layer, only the one that was confirmed.
    if (request.per_layer && (!answer || best != answer->common)) continue;
    json["best"].push_back(format_json(formats[best]));
  }
  for (const auto& [wide, small] : single.contradictions) {
    json["contradictions"].push_back(
        {{"fails", formats[wide].name}, {"succeeds", formats[small].name}});
  }
  if (request.per_layer) json["per_layer"] = per_layer_json(report);
  if (with_runs) json["runs"] = runs_json(report);
  return line_of(json);
}

}  // namespace halp::cli
