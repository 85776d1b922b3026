#include "blame.hpp"

#include "blame/blame.hpp"
#include "blame/report.hpp"
#include "interpreter.hpp"
#include "training.hpp"

using namespace nb::literals;

namespace halp::python {
namespace {

struct TrialCallback final : BlameObserver {
  explicit TrialCallback(nb::handle function) : tried(function) {}

  void on_trial(const TrialResult& trial) override {
    if (!tried.is_none()) python.call([&] { tried(text(trial_text(trial))); });
    python.raise_any_error();
  }
  void poll() override {
    if (python.should_stop()) python.raise_any_error();
  }

  nb::handle tried;
  Interpreter python;
};

nb::tuple reports_of(const Blame& found) {
  return nb::make_tuple(text(blame_json(found)), text(blame_text(found)));
}

/// Of the options, it takes `data_dir`, `device` and `threads`.
nb::tuple blame_file(const nb::bytes& path, const nb::dict& options, double budget,
                     nb::handle on_trial) {
  TrialCallback callback(on_trial);
  const RunSpec asked = spec_of(options);
  TraceToBlame file{string_of(path), asked.data.directory, asked.threads};
  if (asked.named.contains("device")) file.device = asked.device;
  return reports_of(with_files([&] { return blame(file, budget, callback); }));
}

}  // namespace

nb::tuple blame_run(const RunSpec& spec, const Trace* recorded, const nb::bytes& path,
                    double budget, nb::handle on_trial) {
  TrialCallback callback(on_trial);
  const std::string file = string_of(path);
  return reports_of(with_files([&] {
    return blame(spec, recorded != nullptr ? *recorded : read_trace(file), budget, callback);
  }));
}

void define_blame(nb::module_& module) {
  const nb::class_<Trace> recorded(module, "Recorded");
  module.attr("default_blame_budget") = default_blame_budget;
  // The callback's Interpreter is the guard.
  module.def("blame_file", blame_file, "path"_a, "options"_a, "budget"_a, "on_trial"_a.none());
}

}  // namespace halp::python
