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
      {"feature_sizes", all},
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
    if (text_at(then, "dataset") == "arrays") {
      throw InputError("the data are not the run's: its arrays have changed since it was trained");
    }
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

/// What the audit and `halp blame` both need.
RestoredRun restore_training(const std::string& record, const std::filesystem::path& data_directory,
                             const std::filesystem::path& trace) {
  const Json config = Json::parse(record, nullptr, false);
  if (!config.is_object()) throw InputError("the trace's config is not a JSON object");
  RestoredRun run{restore_options(config, parse_for(auditing, record))};
  RunSpec& spec = run.spec;
  spec.data.directory = data_directory;
  spec.data.sparse = config.contains("data_sparse");
  if (text_at(config, "dataset") == "arrays") {
    const auto kept = std::make_shared<KeptData>(read_kept_data(trace, data_directory));
    restore_arrays(*kept, spec);
    run.arrays = kept;
  } else if (config.contains("data_notes")) {
    locate_files(config, spec.data, trace.parent_path());
  }
  if (spec.takes_onnx() && !spec.onnx) {
    spec.model = locate_data_file(spec.model, text_at(config, "model_checksum"), data_directory,
                                  trace.parent_path());
  }
  return run;
}

/// A record names every part of the precision. Those that would be the same anyway are unset again,
/// so that they follow a change of solver or format as they would on the command line.
void unset_defaults(RunSpec& spec) {
  const ResolvedRun recorded(spec);
  spec.onnx = recorded.onnx;  // Or its file would be read each time.
  const auto unset = [&](auto& field) {
    const auto value = std::exchange(field, std::nullopt);
    try {
      if (ResolvedRun(spec).solver.precision == recorded.solver.precision) return;
    } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): then the field is needed.
    }
    field = value;
  };
  PrecisionRequest& request = spec.precision;
  std::ranges::for_each(request.role_formats, unset);
  unset(request.format);
  unset(request.scaling);
  unset(request.center);
  unset(request.delta_rule);
  unset(request.accumulation);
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
  if (!feature_sizes_.empty()) json["feature_sizes"] = feature_sizes_;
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

RestoredRun restore_run(const std::string& record, const std::filesystem::path& data_directory,
                        const std::filesystem::path& trace) {
  RestoredRun run = restore_training(record, data_directory, trace);
  RunSpec& spec = run.spec;
  const Json config = Json::parse(record);
  const auto restore = [&](const char* name, const char* key) {
    if (config.contains(key)) find_option(name)->set(spec, text_of(config[key]));
  };
  const auto locate = [&](const std::filesystem::path& file, const char* checksum) {
    return locate_data_file(file, text_at(config, checksum), data_directory, trace.parent_path());
  };
  restore("device", "device");
  restore("tolerance", "tolerance");
  if (text_at(config, "test_size") != "0") restore("test_limit", "test_size");
  if (config.contains("init_weights")) {
    spec.init_weights = locate(text_of(config["init_weights"]), "init_weights_checksum");
  }
  restore("resnet_load_ckpt_epoch_id", "resnet_load_ckpt_epoch_id");
  if (ResnetOptions& resnet = spec.resnet; resnet.load_epoch) {
    resnet.load = true;
    resnet.folder = ".";
    const auto file = resnet_checkpoint_path(resnet, *resnet.load_epoch);
    resnet.folder = locate(file, "resnet_load_ckpt_checksum").parent_path();
  }
  unset_defaults(spec);
  return run;
}

void require_recorded(const std::string& record, const Experiment& experiment) {
  require_same_run(Json::parse(record), parse_for(auditing, record),
                   Json::parse(experiment.describe()));
}

std::unique_ptr<Experiment> rebuild_run(const std::string& record,
                                        const std::filesystem::path& data_directory,
                                        const std::filesystem::path& trace, int threads) {
  RestoredRun run = restore_training(record, data_directory, trace);
  run.spec.threads = threads;
  auto experiment = std::make_unique<Experiment>(ResolvedRun(std::move(run.spec)));
  require_recorded(record, *experiment);
  return experiment;
}

}  // namespace halp
