// A key of the configuration is the name of a flag, so the flags' own parser restores the options.
#include "recorded_run.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "halp/emu/error.hpp"
#include "halp/experiments/data_places.hpp"
#include "train_flags.hpp"

namespace halp::cli {
namespace {

using Json = nlohmann::json;

/// The keys that say where and when a run went, or whose whole effect other keys record. A ResNet
/// that was loaded is not needed, since a snapshot holds every weight.
bool is_incidental(std::string_view key) {
  constexpr std::array<std::string_view, 11> prefixes{
      "data_notes",  "class_names", "version",      "device",      "data_source", "test_size",
      "cache_limit", "float_debug", "double_debug", "resnet_save", "resnet_load"};
  return std::ranges::any_of(prefixes, [key](auto prefix) { return key.starts_with(prefix); });
}

std::string text_of(const Json& value) {
  if (value.is_string()) return value.get<std::string>();
  const std::string text = value.dump();
  return value.is_array() ? text.substr(1, text.size() - 2) : text;
}

std::string text_at(const Json& config, const std::string& key) {
  return config.contains(key) ? text_of(config[key]) : "not set";
}

std::vector<std::string> flags_of(const Json& config) {
  std::vector<std::string> flags{"--test-limit=1", "--edition=1", "--no-shuffle"};
  for (const auto& item : config.items()) {
    const Json& value = item.value();
    std::string name = item.key() == "train_size" ? "train_limit" : item.key();
    if (is_incidental(name) || name == "data_checksum" || name == "vocabulary" || value == false ||
        value.empty()) {
      continue;
    }
    std::ranges::replace(name, '_', '-');
    flags.push_back((name.size() == 1 ? "-" : "--") + name +
                    (value.is_boolean() ? "" : "=" + text_of(value)));
  }
  return flags;
}

[[noreturn]] void cannot_rebuild(const Json& config, const std::string& cause) {
  throw InputError(fmt::format("the run, made by halp {}, cannot be rebuilt by halp {}: {}",
                               text_at(config, "version"), version(), cause));
}

TrainConfig restore_options(const Json& config) {
  std::optional<TrainRequest> request;
  try {
    request = parse_train_flags(flags_of(config));
  } catch (const InputError& error) {
    cannot_rebuild(config, error.what());
  }
  if (!request) cannot_rebuild(config, "its configuration is not a run's");
  return request->config;
}

void locate_files(const Json& config, DataOptions& data, const std::filesystem::path& beside) {
  const std::string checksum = text_at(config, "data_checksum");
  data.name = locate_data_file(data.name, checksum, data.directory, beside).string();
  std::filesystem::path& test = data.file.test_data;
  if (!test.empty()) test = locate_data_file(test, checksum, data.directory, beside);
}

void require_same_run(const Json& then, const Json& now) {
  if (text_at(then, "data_checksum") != text_at(now, "data_checksum")) {
    const char* place = then.contains("data_notes") ? "dataset" : "data_source";
    throw InputError(fmt::format(
        "the data are not the run's: it read {} with checksum {}, but {} has {}. Give the folder "
        "of the run's data with --data-dir",
        text_at(then, place), text_at(then, "data_checksum"), text_at(now, place),
        text_at(now, "data_checksum")));
  }
  for (const auto& item : then.items()) {
    const std::string& key = item.key();
    // Each role's own format is compared instead, and a file's checksum instead of its path.
    const bool covered = key == "format" || key == "dataset" || key == "test_data";
    if (is_incidental(key) || covered || text_at(then, key) == text_at(now, key)) continue;
    cannot_rebuild(then, fmt::format("{} was {}, but comes out as {}", key, text_at(then, key),
                                     text_at(now, key)));
  }
}

}  // namespace

std::unique_ptr<Experiment> rebuild_run(const std::string& description,
                                        const std::filesystem::path& data_directory, const std::filesystem::path& trace_folder, int threads) {
  const Json config = Json::parse(description, nullptr, false);
  if (!config.is_object()) throw InputError("the trace's config is not a JSON object");
  if (text_at(config, "dataset") == "arrays") {
    throw InputError(
        "the run trained on arrays in memory, which its trace does not hold. Only a run on a named "
        "data set or a file can be audited");
  }
  TrainConfig options = restore_options(config);
  options.data.directory = data_directory;
  if (config.contains("data_notes")) locate_files(config, options.data, trace_folder);
  options.threads = threads;
  auto experiment = std::make_unique<Experiment>(std::move(options));
  require_same_run(config, Json::parse(experiment->describe()));
  return experiment;
}

}  // namespace halp::cli
