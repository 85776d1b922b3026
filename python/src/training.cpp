#include "training.hpp"

#include <fmt/format.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "blame.hpp"
#include "halp/emu/error.hpp"
#include "halp/experiments/predictor.hpp"
#include "halp/experiments/run.hpp"
#include "interpreter.hpp"
#include "sweep/one_run.hpp"
#include "sweep/run_sweep.hpp"

using namespace nb::literals;

namespace halp::python {
namespace {

/// Of a sparse matrix: where each row starts, the column of each nonzero, and the width.
using Pattern = std::tuple<Dense<const double>, Dense<const double>, std::size_t>;
/// The inputs, or their nonzeros; the targets; and any pattern.
using Examples = std::tuple<Dense<nb::ro>, Dense<const double>, std::optional<Pattern>>;

Shape shape_of(const Dense<const double>& array) {
  Shape shape = std::array<Shape, 5>{{{}, {1}, {1, 1}, {1, 1, 1}, {1, 1, 1, 1}}}.at(array.ndim());
  for (std::size_t axis = 0; axis < shape.rank(); ++axis)
    shape = shape.with(axis, array.shape(axis));
  return shape;
}

template <class Array>
graph::Dims dims_of(const Array& array) {
  return {array.shape_ptr(), array.shape_ptr() + array.ndim()};
}

/// The shape of what lies along the first axis.
template <class Array>
Shape entry_shape(const Array& array) {
  const graph::Dims dims = dims_of(array);
  return example_shape(std::span(dims).subspan(1));
}

Predictor::Numbers numbers_of(const Dense<nb::ro>& inputs) {
  if (inputs.dtype() == nb::dtype<float>()) return span_of<const float>(inputs);
  if (inputs.dtype() == nb::dtype<double>()) return span_of<const double>(inputs);
  throw std::logic_error("inputs must be floats or doubles");
}

ExampleArrays arrays_of(const Examples& examples) {
  const auto& [inputs, targets, pattern] = examples;
  ExampleArrays arrays{numbers_of(inputs), span_of<const double>(targets)};
  if (pattern) {
    arrays.row_starts = span_of<const double>(std::get<0>(*pattern));
    arrays.columns = span_of<const double>(std::get<1>(*pattern));
  }
  return arrays;
}

std::optional<ArrayData> array_data(const std::optional<Examples>& training,
                                    const std::optional<Examples>& test) {
  if (!training) return std::nullopt;
  const auto common = [&](Shape (*shape_in)(const Examples&), const char* what) {
    const Shape shape = shape_in(*training);
    if (!test || shape_in(*test) == shape) return shape;
    throw InputError(fmt::format("a test {0} has the shape {1}, but a training {0} {2}", what,
                                 shape_in(*test).text(), shape.text()));
  };
  const auto example = [](const Examples& examples) {
    const auto& [inputs, targets, pattern] = examples;
    return pattern ? Shape{std::get<2>(*pattern)} : entry_shape(inputs);
  };
  const auto target = [](const Examples& examples) { return entry_shape(std::get<1>(examples)); };
  return ArrayData{common(example, "example"), arrays_of(*training),
                   test ? arrays_of(*test) : ExampleArrays(), common(target, "target")};
}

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
    case Option::Type::model: return "str | PathLike[str] | Callable[..., Any]";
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
  const graph::Dims dims = dims_of(examples);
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

OnnxModel exported_module(const nb::bytes& content) {
  return {{content.c_str(), content.size()}, "the module"};
}

/// The fields of an OnnxProbe, with every tensor in one dimension.
nb::tuple probe(const nb::bytes& content, const Dense<const double>& x,
                const Dense<const double>& dy) {
  const OnnxProbe found = exported_module(content).probe(dims_of(x), span_of<const double>(x),
                                                         span_of<const double>(dy));
  const auto flat = [](std::vector<double> values) {
    const Shape shape{values.size()};
    return to_numpy(std::move(values), shape);
  };
  const auto each = [&](const OnnxProbe::Named& tensors) {
    nb::dict result;
    for (const auto& [name, values] : tensors) result[text(name)] = flat(values);
    return result;
  };
  return nb::make_tuple(flat(found.evaluation), flat(found.training), each(found.gradients),
                        each(found.buffers));
}

/// As spec_of, on a module and arrays if there are any.
RunSpec run_of(const nb::dict& options, const std::optional<nb::bytes>& exported,
               const std::optional<Examples>& training, const std::optional<Examples>& test) {
  RunSpec spec = spec_of(options);
  if (exported) {
    spec.model = "module";
    spec.onnx = exported_module(*exported);
    if (spec.output.watch.snapshots) spec.onnx_bytes = string_of(*exported);
  }
  spec.data.arrays = array_data(training, test);
  if (training) spec.data.name = "arrays";
  return spec;
}

/// Returns the steps, the parameters, the buffers, their layouts, the Predictor and, unless it went
/// to a file, the trace: as it is, for blame_model, and in parts.
nb::tuple train_model(const nb::dict& options, const std::optional<nb::bytes>& exported,
                      const std::optional<Examples>& training, const std::optional<Examples>& test,
                      nb::handle warn, nb::handle on_epoch) {
  Callbacks python;
  python.warn = warn;
  python.epoch_ended = on_epoch;
  RunSpec spec = run_of(options, exported, training, test);
  spec.output.keep_trace = !spec.output.trace;
  RunResult result = with_files([&] { return run(spec, std::array<RunObserver*, 1>{&python}); });
  python.raise_any_error();
  const Problem problem = result.experiment->problem();
  return nb::make_tuple(
      result.summary.steps,
      by_name(problem.parameters(), result.summary.parameters, problem.engine),
      by_name(problem.buffers(), result.summary.buffers, problem.engine), layouts(problem.model),
      Predictor(result.experiment->config(), result.experiment->data()), result.trace,
      result.trace ? nb::object(trace_parts(*result.trace)) : nb::none());
}

nb::tuple blame_model(const nb::dict& options, const std::optional<nb::bytes>& exported,
                      const std::optional<Examples>& training, const std::optional<Examples>& test,
                      const Trace* recorded, const nb::bytes& path, double budget,
                      nb::handle on_trial) {
  const RunSpec spec = [&] {
    const DefaultFloatEnvironment environment;
    return run_of(options, exported, training, test);
  }();
  return blame_run(spec, recorded, path, budget, on_trial);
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

void define_training(nb::module_& module) {
  nb::list rows;
  for (const Metric& metric : metrics) {
    rows.append(nb::make_tuple(metric.name, metric.label, metric.unit == Metric::Unit::fraction));
  }
  module.attr("metrics") = rows;
  module.def("keywords", keywords);
  module.def("probe", probe);
  module.def("batch_size",
             [](const nb::dict& options) { return spec_of(options).data.batch_size; });
  // An Interpreter is the guard of these four.
  nb::class_<Predictor>(module, "Predictor").def("predict", predict);
  module.def("train", train_model, "options"_a, "exported"_a.none(), "training"_a.none(),
             "test"_a.none(), "warn"_a, "on_epoch"_a.none());
  module.def("blame_run", blame_model, "options"_a, "exported"_a.none(), "training"_a.none(),
             "test"_a.none(), "recorded"_a.none(), "path"_a, "budget"_a, "on_trial"_a.none());
  module.def("sweep", run_sweep);
  module.def("run_in_child", [](const nb::list& words) { sweep::run_in_child(strings_of(words)); });
}

}  // namespace halp::python
