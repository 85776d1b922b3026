// halp._core: conversions to and from Python, and nothing else. halp/_core.pyi gives the types.
// The Python side passes only dense arrays of floats or doubles, and file names as bytes.
#include "array.hpp"
#include "blame.hpp"
#include "conversions.hpp"
#include "device.hpp"
#include "halp/analysis/run_label.hpp"
#include "halp/emu/block_array.hpp"
#include "halp/emu/error.hpp"
#include "halp/emu/names.hpp"
#include "minimize.hpp"
#include "run/reports.hpp"
#include "support/staged_file.hpp"
#include "sweep/summary.hpp"
#include "training.hpp"

using namespace nb::literals;

namespace halp::python {
namespace {

// Arithmetic.

Format format_of(const std::string& name, bool saturate) {
  const Format format = parse_format(name);
  return saturate ? format.saturating() : format;
}

nb::dict describe_format(const std::string& name) {
  const Format format = parse_format(name);
  nb::dict result;
  result["name"] = short_spec(format);
  result["bits"] = format.bits_per_value();
  result["exponent_bits"] = format.exponent_bits;
  result["mantissa_bits"] = format.mantissa_bits;
  result["max"] = format.max();
  result["min_normal"] = format.min_normal();
  result["min_positive"] = format.min_positive();
  result["epsilon"] = format.epsilon();
  result["block_size"] = format.blocks.size;
  result["has_tensor_factor"] = format.blocks.scale == BlockScale::e4m3;
  result["fits_float32"] = format.fits_in<float>();
  result["dialect"] = text(std::string(dialect_names.name(format.blocks.dialect)));
  return result;
}

/// The arrays are [outer, length, inner], with blocks along the middle axis.
template <class T>
void round_array(const Dense<const T, nb::ndim<3>>& in, const Dense<T, nb::ndim<3>>& out,
                 const std::string& format, const std::string& rounding, bool saturate,
                 std::uint64_t seed) {
  const nb::gil_scoped_release unlocked;
  round(span_of<const T>(in), span_of<T>(out), BlockLayout{in.shape(0), in.shape(1), in.shape(2)},
        format_of(format, saturate), parse_rounding(rounding), {RandomStream(seed)});
}

// Traces and sweeps.

nb::dict columns_of(Table& table) {
  const std::size_t rows = table.rows();
  nb::dict result;
  for (std::size_t i = 0; i < table.names.size(); ++i) {
    result[text(table.names[i])] = to_numpy(std::move(table.columns[i]), {rows});
  }
  return result;
}

nb::list label_of(const std::string& config) {
  nb::list words;
  for (const std::string& word : label_words(config)) words.append(text(word));
  return words;
}

nb::tuple load_trace(const nb::bytes& path) {
  const std::string name = string_of(path);
  return trace_parts(with_files([&] { return read_trace(name); }));
}

nb::tuple load_snapshot(const nb::bytes& path, std::size_t row) {
  const std::string file = string_of(path);
  Snapshot snapshot = with_files([&] { return read_snapshot(file, row); });
  nb::dict center;
  nb::dict delta;
  nb::dict gradient;
  for (SnapshotTensor& tensor : snapshot.tensors) {
    const nb::str name = text(tensor.name);
    center[name] = to_numpy(std::move(tensor.center), tensor.shape);
    delta[name] = to_numpy(std::move(tensor.delta), tensor.shape);
    if (tensor.trained) gradient[name] = to_numpy(std::move(tensor.gradient), tensor.shape);
  }
  return nb::make_tuple(snapshot.step, snapshot.loss, center, delta, gradient);
}

nb::str load_sweep(const nb::bytes& path) {
  const std::string folder = string_of(path);
  return text(with_files([&] { return sweep::sweep_json(folder); }));
}

void define_errors(nb::module_& module) {
  PyObject* type = PyErr_NewExceptionWithDoc(
      "halp.InputError", "A bad name, option, array or file.", PyExc_ValueError, nullptr);
  module.attr("InputError") = nb::handle(type);
  const auto translate = [](const std::exception_ptr& thrown, void* input_error) {
    try {
      std::rethrow_exception(thrown);
    } catch (const InputError& error) {
      PyErr_SetObject(static_cast<PyObject*>(input_error), text(error.what()).ptr());
    } catch (const std::runtime_error& error) {
      PyErr_SetObject(PyExc_RuntimeError, text(error.what()).ptr());
    }
  };
  nb::register_exception_translator(translate, type);
}

void define(nb::module_& module) {
  nb::set_leak_warnings(false);  // Python need not free its caches of parsed formats at exit.
  define_errors(module);
  module.attr("__version__") = text(std::string(version()));
  module.def(
      "call_in_default_environment",
      [](const nb::callable& function, const nb::tuple& args, const nb::dict& kwargs) {
        return function(*args, **kwargs);
      },
      Guard());
  module.def("describe_format", describe_format, Guard());
  module.def("is_stochastic",
             [](const std::string& name) { return is_stochastic(parse_rounding(name)); });
  // Without noconvert, nanobind would narrow doubles to fit the first overload.
  const auto define_round = [&module](auto function) {
    module.def("round", function, "values"_a.noconvert(), "out"_a.noconvert(), "format"_a,
               "rounding"_a, "saturate"_a, "seed"_a, Guard());
  };
  define_round(round_array<float>);
  define_round(round_array<double>);
  define_device(module);
  define_array(module);
  define_blame(module);
  define_training(module);
  define_minimize(module);
  module.def("write_file", [](const nb::bytes& path, const nb::bytes& content) {
    write_file(string_of(path), string_of(content));
  });
  module.def("read_trace", load_trace, Guard());
  module.def("label_words", label_of, Guard());
  module.def("read_snapshot", load_snapshot, Guard());
  module.def("read_sweep", load_sweep, Guard());
}

}  // namespace

nb::tuple trace_parts(Trace trace) {
  const Diagnosis diagnosis = diagnose(trace);
  nb::dict fields;
  fields["schema_version"] = trace.schema_version;
  fields["config"] = text(trace.config);
  fields["outcome"] = text(trace.outcome);
  fields["divergence"] = text(trace.divergence);
  fields["live"] = trace.live;
  fields["diagnosis_json"] = text(diagnosis_json(diagnosis));
  fields["diagnosis_text"] = text(diagnosis_text(diagnosis));

  nb::dict tables;
  tables["epochs"] = columns_of(trace.epochs);
  tables["steps"] = columns_of(trace.steps);
  tables["recenterings"] = columns_of(trace.recenterings);
  tables["tensors"] = columns_of(trace.tensors);
  tables["stores"] = columns_of(trace.stores);
  tables["histograms"] = columns_of(trace.histograms);
  tables["error_budget"] = columns_of(trace.error_budget);
  tables["snapshots"] = columns_of(trace.snapshots);

  nb::list names;
  for (const std::string& each : trace.names) names.append(text(each));
  return nb::make_tuple(fields, tables, names);
}

}  // namespace halp::python

// NOLINTNEXTLINE(performance-unnecessary-value-param): nanobind declares the parameter.
NB_MODULE(_core, module) { halp::python::define(module); }
