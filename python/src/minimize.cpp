#include "minimize.hpp"

#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "halp/emu/names.hpp"
#include "interpreter.hpp"
#include "run/objective_run.hpp"

namespace halp::python {
namespace {

using Numbers = Dense<const double>;
using Operations =
    std::vector<std::tuple<std::string, std::vector<std::size_t>, std::vector<double>>>;
using Arrays = std::vector<std::tuple<graph::Dims, Numbers, bool, bool, Numbers, Numbers>>;
using Weights = std::vector<std::tuple<std::string, graph::Dims, Numbers>>;

std::span<const double> numbers_in(const Numbers& array) { return span_of<const double>(array); }

std::vector<double> copy_of(const Numbers& array) {
  return {array.data(), array.data() + array.size()};
}

SolverOptions solver_options(const Numbers& penalties, const nb::dict& settings) {
  const Precision precision{parse_format(nb::cast<std::string>(settings["format"])),
                            parse_rounding(nb::cast<std::string>(settings["rounding"])),
                            Scaling::tensor};
  const auto passes = nb::cast<std::size_t>(settings["max_passes"]);
  return {.solver = "halp",
          .precision = PrecisionPolicy::uniform(precision, formats::fp64),
          .epochs = passes,
          .weight_decay = std::ranges::min(numbers_in(penalties)),
          .seed = nb::cast<std::uint64_t>(settings["seed"]),
          .check_representable = nb::cast<bool>(settings["check_representable"]),
          .tolerance = nb::cast<std::optional<double>>(settings["tol"]),
          .automatic = Automatic{.relative_tolerance = nb::cast<double>(settings["rtol"]),
                                 .wide_passes = passes,
                                 .penalties = copy_of(penalties),
                                 .whitens = nb::cast<bool>(settings["whiten"]),
                                 .narrow_loop = nb::cast<bool>(settings["narrow_loop"])}};
}

nb::dict fields_of(const Work& work) {
  nb::dict fields;
  fields["wide_passes"] = work.wide_passes;
  fields["narrow_passes"] = work.narrow_passes;
  fields["setup_passes"] = work.setup_passes;
  fields["wide_multiply_adds"] = work.wide_multiply_adds;
  fields["narrow_multiply_adds"] = work.narrow_multiply_adds;
  fields["setup_multiply_adds"] = work.setup_multiply_adds;
  return fields;
}

nb::dict fields_of(const Period& period) {
  nb::dict fields;
  fields["loss"] = period.loss;
  fields["gradient_norm"] = period.gradient_norm;
  fields["steps"] = period.steps;
  fields["examples"] = static_cast<std::size_t>(period.examples);
  fields["stochastic"] = period.stochastic;
  fields["whitened"] = period.whitened;
  fields["damping"] = period.damping;
  fields["kept"] = period.kept;
  fields.update(fields_of(period.work));
  return fields;
}

/// Returns the fields of the result, those of each period, and the trace.
nb::tuple minimize_function(const Operations& operations, const Arrays& arrays,
                            const Weights& weights, std::size_t examples, bool linear,
                            const Numbers& penalties, const nb::dict& settings) {
  Interpreter python;
  ObjectiveSpec spec{.function = {.examples = examples, .linear = linear},
                     .solver = solver_options(penalties, settings),
                     .threads = nb::cast<int>(settings["threads"]),
                     .force = nb::cast<bool>(settings["force"])};
  if (!settings["trace"].is_none()) spec.trace = string_of(settings["trace"]);
  for (const auto& [name, operands, numbers] : operations) {
    spec.function.operations.push_back({name, operands, numbers});
  }
  for (const auto& [dims, values, per_example, exact, starts, columns] : arrays) {
    spec.function.arrays.push_back(
        {dims, numbers_in(values), per_example, exact, numbers_in(starts), numbers_in(columns)});
  }
  for (const auto& [name, dims, initial] : weights) {
    spec.function.parameters.push_back({name, example_shape(dims), copy_of(initial)});
  }
  auto [minimum, trace] = with_files([&] { return run_objective(spec, python); });
  python.raise_any_error();

  const Certificate& certificate = minimum.summary.certificate.value();
  nb::dict found = fields_of(certificate.work.value());
  found["message"] = text(certificate.message);
  found["limit"] = text(std::string(limit_names.name(certificate.limit)));
  found["status"] = static_cast<int>(certificate.limit);
  found["tol"] = certificate.tolerance;
  found["fun"] = minimum.loss;
  found["x"] = to_numpy(std::move(minimum.weights), {penalties.size()});
  found["jac"] = to_numpy(std::move(minimum.gradient), {penalties.size()});
  found["checks_passed"] = minimum.summary.checks_passed;
  nb::list periods;
  for (const Period& period : minimum.periods) periods.append(fields_of(period));
  return nb::make_tuple(found, periods, trace_parts(std::move(trace)));
}

}  // namespace

// An Interpreter is its guard.
void define_minimize(nb::module_& module) { module.def("minimize", minimize_function); }

}  // namespace halp::python
