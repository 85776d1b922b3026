#include "same_run.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

namespace halp {
namespace {

using nlohmann::json;

/// Whatever is not named here is compared, so a new option is safe by default.
json identity(const std::string& description) {
  json settings = json::parse(description, nullptr, false);
  if (!settings.is_object()) return json::object();
  for (const char* key :
       {"version", "device", "device_description", "device_versions", "data_source", "n_epochs",
        "on_site_compute", "cache_limit", "check_representable", "full_grad_norm", "train_accuracy",
        "resnet_save_ckpt_epochs"}) {
    settings.erase(key);
  }
  // The checksum is of the numbers that a data file gave, wherever it lies and however it is spelt.
  if (settings.erase("data_notes") > 0) {
    for (const char* key :
         {"dataset", "test_data", "test_fraction", "split_seed", "class_names", "text_labels",
          "data_format", "label_column", "ignore_columns", "keep_columns", "index_base",
          "delimiter", "decimal", "header", "skip_lines", "encoding", "arrays"}) {
      settings.erase(key);
    }
  }
  if (settings["solver"] == "halp") settings["solver"] = "bc-svrg";
  return settings;
}

}  // namespace

std::string run_differences(const std::string& there, const std::string& here) {
  json saved = identity(there);
  json asked = identity(here);
  json both = saved;
  both.update(asked);
  const auto show = [](const json& value) { return value.is_null() ? "not set" : value.dump(); };
  std::string text;
  for (const auto& item : both.items()) {
    const std::string& key = item.key();
    if (saved[key] == asked[key]) continue;
    text += fmt::format("{}{} is {} there and {} here", text.empty() ? "" : "; ", key,
                        show(saved[key]), show(asked[key]));
  }
  return text;
}

}  // namespace halp
