// halp predict
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "commands.hpp"
#include "halp/analysis/printable.hpp"
#include "halp/emu/error.hpp"
#include "halp/emu/float_environment.hpp"
#include "halp/emu/names.hpp"
#include "halp/experiments/predictor.hpp"
#include "halp/experiments/rows_to_predict.hpp"
#include "run/reports.hpp"
#include "run_flags.hpp"

namespace halp::cli {
namespace {

/// The run that the flags ask for, with the model that the weights note wherever they do not say.
ResolvedRun resolve(const Settings& given, const WeightsFile& file) {
  for (const auto& [option, value] : given) {
    if (!option->sweepable || option->name == "init_weights" ||
        option->name.starts_with("resnet_load")) {
      throw InputError(option->flag() + " is for halp train, not for halp predict");
    }
  }
  const auto has = [&given](const std::string& name) {
    return std::ranges::count(given, find_option(name), &Setting::option) > 0;
  };
  const WeightsOrigin& origin = file.origin();
  Settings settings = given;
  if (origin.model.contains("loss")) {
    if (!has("model"))
      file.fail("belongs to a model of your own: name that with --model FILE.onnx");
    if (!has("loss")) settings.push_back(make_setting("loss", origin.model.at("loss")));
  } else if (!origin.model.empty() &&
             (!has("model") || make_spec(given).model == origin.model.at("model"))) {
    for (const auto& [name, value] : origin.model) {
      if (!has(name) && !(name == "n_classes" && value == "1"))
        settings.push_back(make_setting(name, value));
    }
  }
  RunSpec spec = make_spec(settings);
  spec.shuffle = false;
  spec.data.scales = origin.scales;
  ResolvedRun run(std::move(spec));
  if (!origin.run.empty() && origin.scales.empty() && run.data.file.standardize) {
    file.fail("was trained without --standardize: leave that out");
  }
  file.adapt(run);
  return run;
}

/// The weights' own. Otherwise the data's, which stand for the outputs only if all are there.
std::vector<std::string> output_names(const Dataset& data, const WeightsOrigin& origin) {
  const bool all_in_data = origin.run.empty() && data.class_names.size() == data.outputs;
  return all_in_data ? data.class_names : origin.class_names;
}

/// The lines of the CSV.
class Table {
 public:
  Table(const ResolvedRun& run, const RowsToPredict& rows, const WeightsOrigin& origin)
      : data_(rows.data),
        labelled_(rows.labelled),
        classes_(run.data.prediction == Prediction::classes),
        steps_first_(run.data.intake == Intake::words && !run.data.paper),
        names_(output_names(data_, origin)) {}

  /// For each example of a batch, what follows its number on each of its lines: a sequence has one
  /// for each position.
  std::vector<std::vector<std::string>> lines(Engine& engine, const Batch& batch,
                                              const HostArray& outputs) {
    const std::vector<double> targets = engine.values(batch.targets);
    const std::size_t rows = batch.targets.shape()[0];
    const std::size_t examples = batch.sparse ? rows : batch.inputs.shape()[steps_first_ ? 1 : 0];
    const std::size_t width = outputs.values.size() / rows;
    if (!std::exchange(has_heading_, true)) print_heading(width, rows > examples);
    std::vector<std::vector<std::string>> lines(examples);
    for (std::size_t row = 0; row < rows; ++row) {
      if (classes_ && targets[row] < 0) continue;  // Padding.
      std::vector<std::string>& own =
          lines[steps_first_ ? row % examples : row / (rows / examples)];
      const std::span y = std::span(outputs.values).subspan(row * width, width);
      std::string line = has_positions_ ? fmt::format("{},", own.size()) : "";
      if (has_target()) {
        line += classes_ ? name(data_.class_names, static_cast<std::size_t>(targets[row])) + ","
                         : fmt::format("{},", targets[row]);
      }
      if (classes_) {
        const auto best = static_cast<std::size_t>(std::ranges::max_element(y) - y.begin());
        const bool nan = std::ranges::any_of(y, [](double x) { return std::isnan(x); });
        line += (nan ? "" : name(names_, best)) + ",";
      }
      own.push_back(fmt::format("{}{}", line, fmt::join(y, ",")));
    }
    return lines;
  }

 private:
  bool has_target() const {
    return labelled_ && (classes_ || data_.train[0].targets.shape().columns() == 1);
  }

  static std::string name(const std::vector<std::string>& names, std::size_t index) {
    if (index >= names.size()) return std::to_string(index);
    return sweep::is_json_number(names[index]) ? names[index] : csv_text(names[index]);
  }

  void print_heading(std::size_t width, bool several_rows) {
    has_positions_ = several_rows || data_.vocabulary > 0;
    fmt::print("example{}{}{}{}", data_.held_out.empty() ? "" : ",held_out",
               has_positions_ ? ",position" : "", has_target() ? ",target" : "",
               classes_ ? ",prediction" : "");
    for (std::size_t i = 0; i < width; ++i) fmt::print(",output_{}", i);
    fmt::print("\n");
  }

  const Dataset& data_;
  bool labelled_;
  bool classes_;
  bool steps_first_;
  std::vector<std::string> names_;
  bool has_heading_ = false;
  bool has_positions_ = false;
};

/// Gives the lines of one example after another, and runs each batch when it is reached.
class Examples {
 public:
  Examples(const Predictor& predictor, Engine& engine, const SavedTensors& weights,
           std::span<const Batch> batches, Table& table)
      : session_(predictor, engine, weights), engine_(engine), batches_(batches), table_(table) {}

  /// Returns false if there are no more.
  bool print_next(const std::string& start) {
    if (next_ == lines_.size()) {
      if (batches_.empty()) return false;
      lines_ = table_.lines(engine_, batches_[0], session_.run(batches_[0]));
      batches_ = batches_.subspan(1);
      next_ = 0;
    }
    for (const std::string& line : lines_[next_++]) fmt::print("{},{}\n", start, line);
    return true;
  }

 private:
  Predictor::Session session_;
  Engine& engine_;
  std::span<const Batch> batches_;
  Table& table_;
  std::vector<std::vector<std::string>> lines_;
  std::size_t next_ = 0;
};

bool fit_floats(const SavedTensors& weights) {
  return std::ranges::all_of(weights, [](const auto& tensor) {
    return std::ranges::all_of(tensor.second.elements,
                               [](double x) { return static_cast<float>(x) == x; });
  });
}

}  // namespace

Status predict_command(std::span<const std::string> arguments) {
  std::filesystem::path path;
  Settings settings;
  CommandLine line(
      "predict",
      "Print a trained model's outputs as CSV: for the test set, or every row of a lone table.\n"
      "The model, the data and any precision are given by the flags of `halp train`");
  line.option("--weights", "FILE", "safetensors, as `halp train --save-weights` writes",
              text_into(path));
  line.group("");  // Out of the help's sight.
  for (const Option& option : run_options()) add_option_flag(line, option, settings);
  if (!line.parse(arguments)) return Status::done;
  if (path.empty()) throw InputError("halp predict needs --weights FILE");

  const DefaultFloatEnvironment environment;
  WeightsFile file(path);
  const ResolvedRun run = resolve(settings, file);
  Engine engine(make_backend(run.device, run.threads));
  const RowsToPredict rows = load_to_predict(engine, run.data, file.origin().columns);
  const Dataset& data = rows.data;
  if (!rows.labelled && run.data.file.standardize && run.data.scales.empty()) {
    file.fail("has no means and deviations for --standardize, and those of new rows would differ");
  }
  if (!run.data.scales.empty() && data.preparation.scales.empty()) {
    file.fail(fmt::format("was trained on a standardised file or array, not on {}", run.data.name));
  }
  Predictor predictor(run, data);
  const SavedTensors weights = file.read(predictor.model());
  // Unless a precision is asked for, no weight is rounded.
  if (run.solver.precision == PrecisionPolicy() && !run.precision.format && !fit_floats(weights)) {
    predictor.precision = PrecisionPolicy::uniform({formats::fp64}, formats::fp64);
  }
  ConsoleLog log;
  for (const auto* warnings : {&run.warnings, &data.warnings}) {
    for (const std::string& warning : *warnings) log.on_warning(warning);
  }
  for (const std::string& note : data.notes) log.on_note(note);
  log.on_note(fmt::format("{} on {}, with weights in {} and activations in {}",
                          printable(run.model), printable(run.data.name),
                          format_name(predictor.precision[Role::weight].format),
                          format_name(predictor.precision[Role::activation].format)));

  Table table(run, rows, file.origin());
  Examples shown(predictor, engine, weights, data.test.empty() ? data.train : data.test, table);
  if (data.held_out.empty()) {
    for (std::size_t i = 0; shown.print_next(std::to_string(i));) ++i;
    return Status::done;
  }
  Examples trained_on(predictor, engine, weights, data.train, table);
  for (std::size_t i = 0; i < data.held_out.size(); ++i) {
    (data.held_out[i] ? shown : trained_on)
        .print_next(fmt::format("{},{:d}", i, bool(data.held_out[i])));
  }
  return Status::done;
}

}  // namespace halp::cli
