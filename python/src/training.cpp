#include "training.hpp"

#include <fmt/format.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <chrono>

#include "halp/emu/error.hpp"
#include "halp/experiments/predictor.hpp"
#include "halp/experiments/run.hpp"
#include "sweep/one_run.hpp"
#include "sweep/run_sweep.hpp"

using namespace nb::literals;

namespace halp::python {
namespace {

using Examples = std::pair<Dense<nb::ro>, Dense<const double, nb::ndim<1>>>;

Shape shape_of(const Dense<const double>& array) {
  Shape shape = std::array<Shape, 5>{{{}, {1}, {1, 1}, {1, 1, 1}, {1, 1, 1, 1}}}.at(array.ndim());
  for (std::size_t axis = 0; axis < shape.rank(); ++axis)
    shape = shape.with(axis, array.shape(axis));
  return shape;
}

Shape example_shape(const Examples& examples) {
  const auto& inputs = examples.first;
  if (inputs.ndim() == 4) return {inputs.shape(1), inputs.shape(2), inputs.shape(3)};
  if (inputs.ndim() == 2) return {inputs.shape(1)};
  throw std::logic_error("inputs must have 2 or 4 dimensions");
}

Predictor::Numbers numbers_of(const Dense<nb::ro>& inputs) {
  if (inputs.dtype() == nb::dtype<float>()) return span_of<const float>(inputs);
  if (inputs.dtype() == nb::dtype<double>()) return span_of<const double>(inputs);
  throw std::logic_error("inputs must be floats or doubles");
}

ExampleArrays arrays_of(const Examples& examples) {
  return {numbers_of(examples.first), span_of<const double>(examples.second)};
}

std::optional<ArrayData> array_data(const std::optional<Examples>& training,
                                    const std::optional<Examples>& test) {
  if (!training) return std::nullopt;
  const Shape example = example_shape(*training);
  if (test && example_shape(*test) != example) {
    throw InputError(fmt::format("a test example has the shape {}, but a training example {}",
                                 example_shape(*test).text(), example.text()));
  }
  return ArrayData{example, arrays_of(*training), test ? arrays_of(*test) : ExampleArrays()};
}

/// Calls into Python from a run. The first exception stops the run, and waits for its files to
/// close. The run has the default floating-point state, and the calls have the caller's.
class Interpreter : public RunObserver {
 public:
  template <class Function>
  void call(const Function& function) {
    if (error_) return;
    const nb::gil_scoped_acquire locked;
    environment_.reset();
    try {
      function();
    } catch (...) {
      error_ = std::current_exception();
    }
    environment_.emplace();
  }

  /// Runs the signal handlers. Taking the GIL from a busy thread costs 5 ms, so this is done
  /// seldom.
  bool should_stop() override {
    const auto now = std::chrono::steady_clock::now();
    if (now - last_look_ > std::chrono::milliseconds(100)) {
      last_look_ = now;
      call([] {
        if (PyErr_CheckSignals() != 0) throw nb::python_error();
      });
    }
    return static_cast<bool>(error_);
  }

  void raise_any_error() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  std::optional<DefaultFloatEnvironment> environment_{std::in_place};
  std::exception_ptr error_;
  std::chrono::steady_clock::time_point last_look_{};
};

struct Callbacks final : Interpreter {
  void on_loaded(const Experiment& experiment) override {
    for (const std::string& warning : experiment.config().warnings) on_warning(warning);
  }
  void on_warning(const std::string& message) override {
    call([&] { warn(text(message)); });
  }
  void on_epoch(const EpochEvent& event) override {
    if (epoch_ended.is_none()) return;
    call([&] {
      nb::dict row;
      row["epoch"] = event.epoch + 1;
      for (const Metric& metric : metrics) row[metric.name] = metric.of(event).value_or(NAN);
      epoch_ended(row);
    });
  }

  nb::handle warn;
  nb::handle epoch_ended;
};

const char* annotation(Option::Type type) {
  switch (type) {
    case Option::Type::flag: return "bool";
    case Option::Type::answer: return "bool | str";
    case Option::Type::integer: return "int";
    case Option::Type::number: return "float";
    case Option::Type::text: return "str";
    case Option::Type::number_or_text: return "float | str";
    case Option::Type::integers: return "int | str | Sequence[int]";
    case Option::Type::name:
    case Option::Type::names: return "int | str | Sequence[int | str]";
    case Option::Type::overrides: return "str | Sequence[str]";
    default: return "str | PathLike[str]";
  }
}

/// For each keyword, its name, type, default and help.
nb::list keywords() {
  nb::list rows;
  for (const Option& option : run_options()) {
    rows.append(nb::make_tuple(option.name, annotation(option.type), option.fallback, option.help));
    if (option.alias.empty()) continue;
    rows.append(nb::make_tuple(option.alias, annotation(option.type), nb::none(),
                               "Short for " + option.name));
  }
  return rows;
}

/// Each value is None, a bool, or text as bytes.
RunSpec spec_of(const nb::dict& options) {
  Settings settings;
  for (const auto [key, value] : options) {
    const std::string name = string_of(key);
    const Option* option = find_option(name);
    if (option == nullptr) {
      throw InputError(fmt::format("unknown option '{}': did you mean '{}'? See help(halp.train)",
                                   name, nearest_option(name)));
    }
    if (nb::isinstance<nb::bytes>(value)) {
      settings.push_back(option->with(string_of(value)));
    } else if (!value.is_none()) {
      if (const auto setting = option->with_truth(nb::cast<bool>(value)))
        settings.push_back(*setting);
    }
  }
  return make_spec(settings);
}

nb::dict by_name(std::span<const Parameter> names, std::span<const Tensor> tensors,
                 Engine& engine) {
  nb::dict result;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    result[text(names[i].name)] = to_numpy(engine.values(tensors[i]), names[i].shape);
  }
  return result;
}

/// For each parameter and buffer, its name and the fields of its Layout.
nb::list layouts(const Model& model) {
  nb::list rows;
  for (const auto list : {model.parameters(), model.buffers()}) {
    for (const auto& [name, shape, initial, layout] : list) {
      rows.append(nb::make_tuple(text(name), layout.dims, layout.view, layout.axes, layout.keys));
    }
  }
  return rows;
}

/// Returns the outputs in one dimension, and their dimensions.
nb::tuple predict(const Predictor& predictor, const nb::dict& weights,
                  const Dense<nb::ro>& examples) {
  Interpreter python;
  SavedTensors tensors;
  for (const auto [name, value] : weights) {
    const auto array = nb::cast<Dense<const double>>(value);
    const std::span values = span_of<const double>(array);
    tensors[nb::cast<std::string>(name)] = {shape_of(array), {values.begin(), values.end()}};
  }
  const std::vector<std::size_t> dims(examples.shape_ptr(), examples.shape_ptr() + examples.ndim());
  const Predictor::Numbers numbers = numbers_of(examples);
  HostArray outputs = [&] {
    const nb::gil_scoped_release unlocked;
    return predictor.predict(tensors, dims, numbers, [&] {
      if (python.should_stop()) python.raise_any_error();
    });
  }();
  const Shape flat{outputs.values.size()};
  return nb::make_tuple(to_numpy(std::move(outputs.values), flat), outputs.dims);
}

/// Returns the parameters, the buffers, their layouts, the Predictor and, unless it went to a file,
/// the trace.
nb::tuple train_model(const nb::dict& options, const std::optional<Examples>& training,
                      const std::optional<Examples>& test, nb::handle warn, nb::handle on_epoch) {
  Callbacks python;
  python.warn = warn;
  python.epoch_ended = on_epoch;
  RunSpec spec = spec_of(options);
  spec.data.arrays = array_data(training, test);
  if (training) spec.data.name = "arrays";
  spec.output.keep_trace = !spec.output.trace;
  RunResult result = with_files([&] { return run(spec, std::array<RunObserver*, 1>{&python}); });
  python.raise_any_error();
  const Problem problem = result.experiment->problem();
  return nb::make_tuple(
      by_name(problem.parameters(), result.summary.parameters, problem.engine),
      by_name(problem.buffers(), result.summary.buffers, problem.engine), layouts(problem.model),
      Predictor(result.experiment->config(), result.experiment->data()),
      result.trace ? nb::object(trace_parts(std::move(*result.trace))) : nb::none());
}

/// `command` starts an interpreter that calls run_in_child.
void run_sweep(const nb::bytes& toml, const nb::bytes& out, const nb::list& command,
               std::size_t jobs, std::size_t threads) {
  Interpreter python;
  const std::vector<std::string> words = strings_of(command);
  const sweep::RunnerOptions options{jobs, threads, words.at(0), words,
                                     [&] { return python.should_stop(); }};
  const auto poll = [&] {
    if (python.should_stop()) python.raise_any_error();
  };
  const std::string tables = string_of(toml);
  const std::filesystem::path folder = string_of(out);
  with_files(
      [&] { sweep::run_sweep(folder, sweep::plan_sweep(tables, {}, folder, poll), options); });
  python.raise_any_error();
}

}  // namespace

void define_training(nb::module_& module) {
  nb::list rows;
  for (const Metric& metric : metrics) {
    rows.append(nb::make_tuple(metric.name, metric.label, metric.unit == Metric::Unit::fraction));
  }
  module.attr("metrics") = rows;
  module.def("keywords", keywords);
  // An Interpreter is the guard of these three.
  nb::class_<Predictor>(module, "Predictor").def("predict", predict);
  module.def("train", train_model, "options"_a, "training"_a.none(), "test"_a.none(), "warn"_a,
             "on_epoch"_a.none());
  module.def("sweep", run_sweep);
  module.def("run_in_child", [](const nb::list& words) { sweep::run_in_child(strings_of(words)); });
}

}  // namespace halp::python
