#include "run/record.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "halp/emu/error.hpp"
#include "halp/experiments/data_places.hpp"
#include "kept_data.hpp"

namespace halp {
namespace {

using Json = nlohmann::ordered_json;

/// The keys that are not options, and what takes no notice of each.
const std::map<std::string_view, unsigned>& facts() {
  constexpr unsigned all = resuming | naming | auditing;
  static const std::map<std::string_view, unsigned> table{
      {"version", resuming | auditing},
      {"device_description", all},
      {"device_versions", all},
      {"data_source", all},
      {"data_notes", all},
      {"data_checksum", 0},
      {"model_checksum", 0},
      {"data_sparse", naming},
      {"train_size", 0},
      {"test_size", auditing},
      {"class_names", resuming | auditing},
      {"vocabulary", 0},
      {"bit_centered", all},  // These two follow from the solver.
      {"reduces_variance", all},
      {"update_rule", 0},
      {"resnet_load_ckpt_checksum", auditing},  // A snapshot holds every weight.
      {"init_weights_checksum", auditing},
  };
  return table;
}

/// A path or a label need not be valid UTF-8.
std::string dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Json json_of(std::monostate /*none*/) { return nullptr; }
Json json_of(const auto& value) { return value; }

/// All of a record that needs neither the data nor the device.
Json describe_options(const RunSpec& run, std::size_t batches) {
  Json json{{"version", version()}};
  for (const Option& option : run_options()) {
    const OptionValue value = option.record ? option.record(run) : OptionValue();
    if (value.index() == 0 || (!option.always_recorded && value == option.fallback)) continue;
    json[option.name] = std::visit([](const auto& x) { return json_of(x); }, value);
  }
  const SolverOptions& options = run.solver;
  json["T"] = options.period == 0 ? batches : options.period;
  if (options.automatic && options.period == 0) json["T"] = "auto";
  json["bit_centered"] = options.solver.family == Family::bit_centered;
  json["reduces_variance"] = options.solver.reduces_variance;
  if (options.update_rule) json["update_rule"] = options.update_rule->name();
  return json;
}

Json parse_for(IgnoredBy use, const std::string& record) {
  const Json all = Json::parse(record, nullptr, false);
  Json kept = Json::object();
  if (!all.is_object()) return kept;
  for (const auto& [key, value] : all.items()) {
    const Option* option = find_option(key);
    const auto fact = facts().find(key);
    const unsigned ignored_by = option != nullptr       ? option->ignored_by
                                : fact != facts().end() ? fact->second
                                                        : 0;
    if ((ignored_by & use) == 0) kept[key] = value;
  }
  // The checksum stands for the user's file, wherever it lies and whatever it is called.
  if (use == resuming && all.contains("data_notes")) kept.erase("dataset");
  if (use == resuming && all.contains("model_checksum")) kept["model"] = "onnx";
  if (use != auditing && kept.value("solver", Json()) == "halp") kept["solver"] = "bc-svrg";
  return kept;
}

std::string text_of(const Json& value) {
  if (value.is_string()) return value.get<std::string>();
  const std::string text = value.dump();
  return value.is_array() ? text.substr(1, text.size() - 2) : text;
}

std::string text_at(const Json& config, const std::string& key) {
  return config.contains(key) ? text_of(config[key]) : "not set";
}

[[noreturn]] void cannot_rebuild(const Json& config, const std::string& cause) {
  throw InputError(fmt::format("the run, made by halp {}, cannot be rebuilt by halp {}: {}",
                               text_at(config, "version"), version(), cause));
}

RunSpec restore_options(const Json& config, const Json& restored) try {
  Settings settings{make_setting("test_limit", "1"), make_setting("edition", "1")};
  for (const auto& [key, value] : restored.items()) {
    if (key == "train_size") settings.push_back(make_setting("train_limit", text_of(value)));
    if (facts().contains(key) || value.empty() || (key == "model" && value == "module")) continue;
    const Option* option = find_option(key);
    if (option == nullptr) throw InputError(fmt::format("unknown option '{}'", key));
    const auto setting =
        value.is_boolean() ? option->with_truth(value) : option->with(text_of(value));
    if (setting) settings.push_back(*setting);
  }
  RunSpec spec = make_spec(settings);
  if (spec.named_model().intake == Intake::text) {  // Initial weights may have chosen its ids.
    spec.data.alphabet = config.value("class_names", spec.data.alphabet);
  }
  return spec;
} catch (const InputError& error) {
  cannot_rebuild(config, error.what());
} catch (const Json::exception& error) {
  cannot_rebuild(config, error.what());
}

void locate_files(const Json& config, DataOptions& data, const std::filesystem::path& beside) {
  const std::string checksum = text_at(config, "data_checksum");
  data.name = locate_data_file(data.name, checksum, data.directory, beside).string();
  std::filesystem::path& test = data.file.test_data;
  if (!test.empty()) test = locate_data_file(test, checksum, data.directory, beside);
}

void require_same_run(const Json& then, const Json& restored, const Json& now) {
  if (text_at(then, "data_checksum") != text_at(now, "data_checksum")) {
    const char* place = then.contains("data_notes") ? "dataset" : "data_source";
    throw InputError(fmt::format(
        "the data are not the run's: it read {} with checksum {}, but {} has {}. Give the folder "
        "of the run's data with --data-dir",
        text_at(then, place), text_at(then, "data_checksum"), text_at(now, place),
        text_at(now, "data_checksum")));
  }
  for (const auto& item : restored.items()) {
    const std::string& key = item.key();
    // Each role's own format is compared instead, and a file's checksum instead of its path.
    const bool covered = key == "format" || key == "dataset" || key == "test_data";
    if (covered || text_at(then, key) == text_at(now, key)) continue;
    cannot_rebuild(then, fmt::format("{} was {}, but comes out as {}", key, text_at(then, key),
                                     text_at(now, key)));
  }
}

}  // namespace

std::string_view version() { return HALP_VERSION; }

std::string describe(const std::string& name, const FiniteSum& sum, const SolverOptions& options) {
  RunSpec run{.model = name, .data = {.name = "own"}, .solver = options};
  run.precision.master_weights = options.precision.master_weights;
  run.precision.role_roundings = options.precision.roundings;
  for (const auto& [layers, role, format, rounding] : options.precision.layers) {
    run.precision.layers.push_back({{layers}, role, format, rounding});
  }
  if (options.fixed_point) run.precision.fixed_step = options.fixed_point->step;
  Json json = describe_options(run, sum.batches().size());
  json["batch_size"] = 1;  // Readers take the steps of an epoch from these two.
  json["train_size"] = sum.batches().size();
  return dump(json);
}

std::string Experiment::describe(const ResolvedRun& run) const {
  Json json = describe_options(run, data_.train.size());
  json["device_description"] = device();
  for (const auto& [name, text] : engine_.backend().versions()) {
    json["device_versions"][name] = text;
  }
  json["data_source"] = data_.source;
  json["data_checksum"] = checksum_text(data_.checksum);
  if (config_.onnx) json["model_checksum"] = checksum_text(config_.onnx->checksum());
  if (data_.train.at(0).sparse) json["data_sparse"] = true;
  json["train_size"] = data_.train_size;
  json["test_size"] = data_.test_size;
  json["n_classes"] = data_.outputs;
  if (data_.vocabulary > 0) json["vocabulary"] = data_.vocabulary;
  if (!data_.notes.empty()) json["data_notes"] = data_.notes;
  // A checkpoint holds the whole record in one attribute, of under 64 KiB.
  const Json names = data_.class_names;
  if (!names.empty() && dump(names).size() <= 1U << 15) json["class_names"] = names;
  if (run.init_weights) json["init_weights_checksum"] = checksum_text(initial_checksum_);
  if (loaded_) json["resnet_load_ckpt_checksum"] = checksum_text(loaded_->checksum);
  return dump(json);
}

std::string record_for(IgnoredBy use, const std::string& record) {
  return dump(parse_for(use, record));
}

std::string run_differences(const std::string& there, const std::string& here) {
  const Json saved = parse_for(resuming, there);
  const Json asked = parse_for(resuming, here);
  nlohmann::json both = saved;  // Its keys are sorted.
  both.update(asked);
  const auto show = [](const Json& value) { return value.is_null() ? "not set" : dump(value); };
  std::string text;
  for (const auto& item : both.items()) {
    const std::string& key = item.key();
    const Json then = saved.value(key, Json());
    const Json now = asked.value(key, Json());
    if (then == now) continue;
    text += fmt::format("{}{} is {} there and {} here", text.empty() ? "" : "; ", key, show(then),
                        show(now));
  }
  return text;
}

std::unique_ptr<Experiment> rebuild_run(const std::string& record,
                                        const std::filesystem::path& data_directory,
                                        const std::filesystem::path& trace, int threads) {
  const Json config = Json::parse(record, nullptr, false);
  if (!config.is_object()) throw InputError("the trace's config is not a JSON object");
  const Json restored = parse_for(auditing, record);
  RunSpec spec = restore_options(config, restored);
  spec.data.directory = data_directory;
  spec.data.sparse = config.contains("data_sparse");
  std::optional<KeptData> kept;
  if (text_at(config, "dataset") == "arrays") {
    kept = read_kept_data(trace, data_directory);
    restore_arrays(*kept, spec);
  } else if (config.contains("data_notes")) {
    locate_files(config, spec.data, trace.parent_path());
  }
  if (spec.takes_onnx() && !spec.onnx) {
    spec.model = locate_data_file(spec.model, text_at(config, "model_checksum"), data_directory,
                                  trace.parent_path());
  }
  spec.threads = threads;
  auto experiment = std::make_unique<Experiment>(ResolvedRun(std::move(spec)));
  require_same_run(config, restored, Json::parse(experiment->describe()));
  return experiment;
}

}  // namespace halp
