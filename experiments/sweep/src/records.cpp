#include "records.hpp"

#include <fmt/format.h>
#include <openssl/sha.h>

#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>

#include "columns.hpp"
#include "halp/emu/error.hpp"
#include "run/record.hpp"
#include "support/staged_file.hpp"
#include "support/text.hpp"
#include "sweep/summary.hpp"

namespace halp::sweep {
namespace {

namespace fs = std::filesystem;
using Record = nlohmann::ordered_json;

constexpr std::size_t id_bytes = 10;  // Among a million runs, a clash has a chance of 4e-13.

/// The order in which stored ids hashed their keys. Any others follow alphabetically.
constexpr std::string_view released_keys =
    "version device dataset data_checksum train_size test_size samples features condition_number "
    "noise data_seed test_data test_fraction split_seed standardize text_labels data_format "
    "label_column ignore_columns delimiter decimal header skip_lines encoding arrays class_names "
    "model hidden vocabulary n_classes solver batch_size T alpha lr_milestones lr_gamma momentum "
    "reg seed shuffle on_site_compute resnet_save_ckpt_epochs resnet_load_ckpt_epoch_id "
    "resnet_load_ckpt_checksum resnet_fine_tune paper float_debug double_debug format "
    "weight_format activation_format gradient_format momentum_format saturate flush_to_zero "
    "rounding weight_rounding activation_rounding gradient_rounding momentum_rounding layer "
    "scaling delta_rule center_format accumulate master_weights loss_scale loss_scale_init "
    "loss_scale_interval mu fixed_step check_representable full_grad_norm train_accuracy";

// A path need not be valid UTF-8.
std::string record_text(const Record& json) {
  return json.dump(-1, ' ', false, Record::error_handler_t::replace);
}

/// Copying a value recurses, so one that is nested deeper than any of ours is not read.
Record read_record(std::string_view text) {
  return Record::parse(text, [](int depth, Record::parse_event_t, Record&) {
    if (depth > 8) throw InputError("it is nested too deeply");
    return true;
  });
}

std::size_t whole_at(const Record& json, const char* key) {
  if (!json.at(key).is_number_unsigned()) throw InputError(fmt::format("{} is not a count", key));
  return json.at(key).get<std::size_t>();
}

Record cell_json(const Cell& cell) {
  if (cell.kind == Cell::absent) return nullptr;
  return cell.kind == Cell::number ? read_record(cell.value) : Record(cell.value);
}

Record epochs_json(const std::vector<EpochEvent>& epochs) {
  Record rows = Record::array();
  for (const EpochEvent& epoch : epochs) {
    Record row{{"epoch", epoch.epoch + 1}};
    for (const Metric& metric : metrics)
      row[metric.name] = metric.of(epoch).value_or(NAN);  // As null.
    rows.push_back(std::move(row));
  }
  return rows;
}

EpochEvent epoch_from(const Record& row) {
  EpochEvent epoch{whole_at(row, "epoch") - 1};
  for (const Metric& metric : metrics) {
    // A metric that is measured on request may be newer than the record.
    const Record value = metric.on_request ? row.value(metric.name, Record()) : row.at(metric.name);
    metric.read(epoch, value.is_null() ? NAN : value.get<double>());
  }
  return epoch;
}

Record run_json(const PlannedRun& run) {
  Record labels = Record::array();
  for (const Label& label : run.labels) {
    labels.push_back({{"axis", label.axis}, {"value", label.value}, {"number", label.number}});
  }
  Record flags = Record::array();
  for (const Setting& setting : run.settings) flags.push_back(setting.flag());
  return {{"id", run.id},
          {"flags", flags},
          {"labels", labels},
          {"n_epochs", run.epochs},
          {"solver", run.solver},
          {"seed", run.seed},
          {"format", run.format},
          {"exponent_bits", run.exponent_bits},
          {"mantissa_bits", run.mantissa_bits},
          {"bits", run.bits}};
}

PlannedRun run_from(const Record& json) {
  PlannedRun run;
  json.at("id").get_to(run.id);
  // It becomes part of a path.
  if (run.id.size() != 2 * id_bytes ||
      run.id.find_first_not_of("0123456789abcdef") != std::string::npos) {
    throw InputError("the id is not a run's");
  }
  for (const Record& flag : json.at("flags"))
    run.settings.push_back(parse_setting(flag.get<std::string>()));
  for (const Record& item : json.at("labels")) {
    Label& label = run.labels.emplace_back();
    item.at("axis").get_to(label.axis);
    item.at("value").get_to(label.value);
    item.at("number").get_to(label.number);
    if (label.number && !is_json_number(label.value)) throw InputError("a label is not a number");
  }
  run.epochs = whole_at(json, "n_epochs");
  if (run.epochs == 0) throw InputError("a run has no epochs");
  json.at("solver").get_to(run.solver);
  run.seed = whole_at(json, "seed");
  json.at("format").get_to(run.format);
  run.exponent_bits = static_cast<int>(whole_at(json, "exponent_bits"));
  run.mantissa_bits = static_cast<int>(whole_at(json, "mantissa_bits"));
  json.at("bits").get_to(run.bits);
  return run;
}

Plan plan_in(const fs::path& path, const std::optional<std::string>& text,
             std::optional<std::size_t> only = {}) {
  try {
    if (!text) throw InputError("it is missing or unreadable");
    return parse_plan_record(*text, only);
  } catch (const InputError& error) {
    throw InputError(fmt::format("cannot read the plan '{}': {}", path.string(), error.what()));
  }
}

}  // namespace

std::string run_id(const std::string& description, const RunSpec& spec) {
  const nlohmann::json sorted = read_record(record_for(naming, description));
  Record identity;
  for (const std::string& key : split(released_keys, ' ')) {
    if (sorted.contains(key)) identity[key] = sorted[key];
  }
  identity.update(Record(sorted));
  // A run of edition 1 keeps the id that it had under the release with those defaults.
  if (!identity.contains("edition")) identity["version"] = "0.1.0";
  // These two change only the times, which whoever gives them may want to compare.
  identity["threads"] = spec.threads;
  if (spec.cache_limit_bytes) identity["cache_limit"] = *spec.cache_limit_bytes;
  const Watch& watch = spec.output.watch;
  identity["trace"] = {watch.snapshots, watch.error_budget, watch.every};

  const std::string text = record_text(identity);
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data());
  std::string id;
  for (std::size_t i = 0; i < id_bytes; ++i) id += fmt::format("{:02x}", digest.at(i));
  return id;
}

std::string result_record(const std::string& id, const RunRecord& result) {
  Record record{{"sweep_version", sweep_version},
                {"id", id},
                {"status", run_status_names.name(result.status)},
                {"message", result.message},
                {"epochs", epochs_json(result.epochs)}};
  if (result.is_final) record["final"] = true;
  return record_text(record) + '\n';
}

std::optional<RunRecord> parse_result_record(std::string_view text, const std::string& id) try {
  const Record json = read_record(text);
  if (json.at("sweep_version") != sweep_version || json.at("id") != id) return std::nullopt;
  RunRecord result;
  result.status = run_status_names.parse(json.at("status").get<std::string>());
  json.at("message").get_to(result.message);
  result.is_final = json.value("final", false);
  if (!result.is_done() || !json.at("epochs").is_array()) return std::nullopt;
  for (const Record& row : json.at("epochs")) {
    result.epochs.push_back(epoch_from(row));
    if (result.epochs.back().epoch + 1 != result.epochs.size()) return std::nullopt;
  }
  return result;
} catch (const Record::exception&) {
  return std::nullopt;
} catch (const InputError&) {
  return std::nullopt;
}

std::string plan_record(const Plan& plan, int first_edition, std::string_view search) {
  Record heading{{"sweep_version", sweep_version},
                 {"name", plan.name},
                 {"runs", plan.runs.size()},
                 {"first_edition", first_edition}};
  if (!search.empty()) heading["search"] = read_record(search);
  std::string text = record_text(heading);
  for (const PlannedRun& run : plan.runs) text += '\n' + record_text(run_json(run));
  return text += '\n';
}

Plan parse_plan_record(std::string_view text, std::optional<std::size_t> only) {
  std::size_t number = 0;
  const auto next_line = [&] {
    ++number;
    const std::size_t end = text.find('\n');
    if (end == std::string_view::npos) throw InputError("it is cut short");
    return std::exchange(text, text.substr(end + 1)).substr(0, end);
  };
  try {
    const Record heading = read_record(next_line());
    if (heading.at("sweep_version") != sweep_version) {
      throw InputError(fmt::format("its sweep_version is {}, but this halp reads only {}",
                                   record_text(heading["sweep_version"]), sweep_version));
    }
    Plan plan{heading.at("name").get<std::string>(), {}};
    const std::size_t runs = whole_at(heading, "runs");
    if (only && *only >= runs) throw InputError(fmt::format("it has no run {}", *only));
    for (std::size_t i = 0; i < runs; ++i) {
      const std::string_view line = next_line();
      if (!only || i == *only) plan.runs.push_back(run_from(read_record(line)));
    }
    if (!heading.contains("first_edition")) {  // Written by halp 0.1, so its defaults are meant.
      for (PlannedRun& run : plan.runs)
        run.settings.insert(run.settings.begin(), make_setting("edition", "1"));
    }
    return plan;
  } catch (const Record::exception&) {
    throw InputError(fmt::format("line {} is damaged", number));
  } catch (const InputError& error) {
    throw InputError(fmt::format("line {}: {}", number, error.what()));
  }
}

std::optional<PlanHeading> read_plan_heading(const fs::path& path) try {
  std::string line;
  std::getline(std::ifstream(path), line);
  const Record heading = read_record(line);
  if (heading.at("sweep_version") != sweep_version) return std::nullopt;
  return PlanHeading{heading.at("name").get<std::string>(), heading.value("first_edition", 1)};
} catch (const Record::exception&) {
  return std::nullopt;
} catch (const InputError&) {
  return std::nullopt;
}

int first_edition_of(const fs::path& out) {
  std::error_code error;
  if (fs::is_empty(out / "runs", error) || error) return current_edition;
  const std::optional<PlanHeading> heading = read_plan_heading(plan_path(out));
  return heading ? heading->first_edition : 1;
}

void save_plan(const fs::path& path, const Plan& plan) { write_file(path, plan_record(plan)); }

Plan load_plan(const fs::path& path) { return plan_in(path, read_file(path)); }

PlannedRun load_planned_run(const fs::path& path, std::size_t index) {
  return plan_in(path, read_file(path), index).runs.at(0);
}

std::string sweep_json(const fs::path& out) {
  std::error_code error;
  if (!fs::exists(plan_path(out), error)) {
    throw InputError(fmt::format("'{}' is not the folder of a sweep: it has no {}", out.string(),
                                 plan_path(out).filename().string()));
  }
  const std::optional<std::string> text = read_file(plan_path(out));  // A search rewrites it.
  const Plan plan = plan_in(plan_path(out), text);
  const Columns columns(plan);
  Record runs = Record::array();
  for (const PlannedRun& run : plan.runs) {
    const RunRecord result = read_result(out, run);
    const std::vector<Cell> cells = columns.row(run, result);
    Record row;
    for (std::size_t i = 0; i < cells.size(); ++i) row[columns.names()[i]] = cell_json(cells[i]);
    row["epochs"] = epochs_json(result.epochs);
    runs.push_back(std::move(row));
  }
  Record json{{"sweep_version", sweep_version}, {"name", plan.name}, {"axes", columns.axes()}};
  json["search"] = read_record(text->substr(0, text->find('\n'))).value("search", Record());
  json["runs"] = std::move(runs);
  return record_text(json);
}

}  // namespace halp::sweep
