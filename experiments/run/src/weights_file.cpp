#include "halp/experiments/weights_file.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "halp/emu/error.hpp"
#include "readers/text_reader.hpp"

namespace halp {
namespace {

using Json = nlohmann::json;
using Four = std::array<double, 4>;

std::vector<const Parameter*> tensors_of(const Model& model) {
  std::vector<const Parameter*> all;
  for (const auto list : {model.parameters(), model.buffers()}) {
    for (const Parameter& tensor : list) all.push_back(&tensor);
  }
  return all;
}

std::string dims_text(const std::vector<std::size_t>& dims) {
  const std::span shown = std::span(dims).first(std::min<std::size_t>(dims.size(), 16));
  return fmt::format("[{}]", fmt::join(shown, ", "));
}

std::string origin_text(const WeightsOrigin& origin) {
  std::vector<Four> scales;
  scales.reserve(origin.scales.size());
  for (const auto& [mean, deviation, scale, top] : origin.scales) {
    scales.push_back({mean, deviation, scale, top});
  }
  const Json json{{"run", origin.run},
                  {"epochs", origin.epochs},
                  {"class_names", origin.class_names},
                  {"standardize", scales},
                  {"features", origin.columns.features},
                  {"label", origin.columns.label}};
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

/// \throws Json::exception if a part is missing, or of another type.
WeightsOrigin parse_origin(const std::string& text) {
  const Json json = Json::parse(text);
  WeightsOrigin origin{json.at("run").get<std::string>(), json.at("epochs").get<std::size_t>(),
                       json.at("class_names").get<std::vector<std::string>>()};
  for (const auto& [mean, deviation, scale, top] :
       json.at("standardize").get<std::vector<Four>>()) {
    origin.scales.push_back({mean, deviation, scale, top});
  }
  json.at("features").get_to(origin.columns.features);
  json.at("label").get_to(origin.columns.label);
  const Json run = Json::parse(origin.run);
  origin.model["model"] = run.at("model").get<std::string>();
  for (const char* key : {"n_classes", "context", "width", "depth", "heads"}) {
    if (run.contains(key)) origin.model[key] = std::to_string(run[key].get<std::size_t>());
  }
  if (run.contains("loss")) origin.model["loss"] = run["loss"].get<std::string>();
  if (run.contains("hidden")) {
    const auto widths = run["hidden"].get<std::vector<std::size_t>>();
    origin.model["hidden"] = fmt::format("{}", fmt::join(widths, ","));
  }
  return origin;
}

}  // namespace

WeightsFile::WeightsFile(const std::filesystem::path& path) : file_(path) {
  try {
    if (file_.metadata().contains("halp")) origin_ = parse_origin(file_.metadata().at("halp"));
  } catch (const Json::exception&) {
    fail("is damaged: its metadata under the key 'halp' cannot be read");
  }
  for (const auto& [key, entry] : file_.tensors()) {  // The first layer of a built-in model.
    if ((key == "linear.weight" || key == "fc1.weight") && entry.dims.size() == 2)
      origin_.columns.inputs = entry.dims[1];
  }
}

void WeightsFile::adapt(RunSpec& run) const {
  const auto heads = origin_.model.find("heads");
  if (run.data.intake != Intake::text || heads == origin_.model.end()) return;
  run.data.alphabet = origin_.class_names;
  if (heads->second == std::to_string(run.transformer.heads)) return;
  fail(fmt::format("does not fit the model: it was trained with --heads {}, not {}", heads->second,
                   run.transformer.heads));
}

std::vector<std::string> WeightsFile::compare(const Dataset& data) const {
  const std::vector<std::string>& trained = origin_.columns.features;
  const std::vector<std::string>& given = data.columns.features;
  const std::set<std::string_view> known(trained.begin(), trained.end());
  for (std::size_t i = 0; i < std::min(trained.size(), given.size()); ++i) {
    if (given[i] == trained[i] || !known.contains(given[i])) continue;
    fail(
        fmt::format("was trained with {} as feature {}, where these data have {}. Put the columns "
                    "in the same order",
                    quote(trained[i]), i + 1, quote(given[i])));
  }
  std::vector<std::string> warnings;
  const auto trained_so = [&warnings](std::string_view how) {
    warnings.push_back(fmt::format("the initial weights were trained {}", how));
  };
  const std::vector<FeatureScale>& scales = data.preparation.scales;
  if (!origin_.run.empty() &&
      !std::ranges::equal(origin_.scales, scales, {}, &FeatureScale::mean, &FeatureScale::mean)) {
    if (scales.empty() || origin_.scales.empty()) {
      trained_so(scales.empty() ? "with --standardize" : "without --standardize");
    } else {
      trained_so("with other means and deviations than these data's");
    }
  }
  const auto differ = [](const auto& a, const auto& b) {
    return !a.empty() && !b.empty() && a != b;
  };
  if (differ(trained, given)) trained_so("on features with other names");
  if (differ(origin_.class_names, data.class_names)) trained_so("on classes with other names");
  return warnings;
}

void WeightsFile::require_names(const Model& model) const {
  const auto& entries = file_.tensors();
  std::set<std::string_view> known;
  std::vector<std::string> missing;
  for (const Parameter* tensor : tensors_of(model)) {
    const std::vector<std::string>& keys = tensor->layout.keys;
    known.insert(keys.begin(), keys.end());
    const auto present = [&](const std::string& key) { return entries.contains(key); };
    if (std::ranges::none_of(keys, present)) missing.push_back(keys[0]);
  }
  std::vector<std::string> others;
  for (const auto& [key, entry] : entries) {
    if (!known.contains(key) && !key.ends_with("num_batches_tracked")) others.push_back(key);
  }
  std::vector<std::string> faults;
  if (!missing.empty()) faults.push_back("It lacks " + quote_all(missing));
  if (!others.empty()) faults.push_back("The model has no " + quote_all(others));
  if (!faults.empty()) fail(fmt::format("does not fit the model. {}", fmt::join(faults, ". ")));
}

std::vector<double> WeightsFile::read(const Layout& layout) {
  std::vector<double> values;
  for (const std::string& key : layout.keys) {
    const auto entry = file_.tensors().find(key);
    if (entry == file_.tensors().end()) continue;
    if (entry->second.dims != layout.dims) {
      fail(fmt::format("does not fit the model: {} is {} there, but {} in the model", quote(key),
                       dims_text(entry->second.dims), dims_text(layout.dims)));
    }
    const std::vector<double> twin = std::exchange(values, file_.values(key));
    if (!std::ranges::all_of(values, [](double x) { return std::isfinite(x); })) {
      fail(fmt::format("has an infinity or a NaN in {}", quote(key)));
    }
    if (!twin.empty() && twin != values) {
      fail(fmt::format("has other values under each of {}, which the model ties together",
                       quote_all(layout.keys)));
    }
  }
  return layout.from_pytorch(values);
}

SavedTensors WeightsFile::read(const Model& model) {
  require_names(model);
  SavedTensors weights;
  for (const Parameter* tensor : tensors_of(model)) {
    weights[tensor->name] = {tensor->shape, read(tensor->layout)};
  }
  return weights;
}

std::string weights_file_bytes(const Model& model, const SavedTensors& weights,
                               const WeightsOrigin& origin) {
  std::map<std::string, HostArray> arrays;
  for (const Parameter* tensor : tensors_of(model)) {
    const Layout& layout = tensor->layout;
    for (const std::string& key : layout.keys) {
      arrays[key] = {layout.dims, layout.to_pytorch(weights.at(tensor->name).values())};
    }
  }
  // Hugging Face's loaders ask for the format.
  return to_safetensors(arrays, {{"format", "pt"}, {"halp", origin_text(origin)}});
}

}  // namespace halp
