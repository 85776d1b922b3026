// A run of minimize() on a traced function: its trace, and its rebuilding for the audit.
#pragma once

#include "halp/analysis/trace_reader.hpp"
#include "halp/solvers/minimize.hpp"
#include "halp/solvers/traced_objective.hpp"

namespace halp {

struct ObjectiveSpec {
  TracedFunction function;
  SolverOptions solver;  // With Automatic::penalties.
  int threads = 0;
  std::optional<std::filesystem::path> trace{};  // It gets snapshots, and the data go beside it.
  bool force = false;
};

struct ObjectiveResult {
  Minimum minimum;
  Trace trace;
};

/// \throws InputError, before any file is replaced, for a bad option or function.
ObjectiveResult run_objective(const ObjectiveSpec& spec, Observer& observer);

/// Whether a trace's config is that of such a run.
bool is_objective_run(const std::string& record);

struct RebuiltObjective {
  RebuiltObjective(const TracedFunction& function, int threads)
      : engine(make_cpu_backend(threads)), sum(engine, function) {}

  Engine engine;
  TracedObjective sum;
  SolverOptions options;  // As far as they bear on the wide passes.
};

/// \throws InputError if the data that were saved beside the trace are missing, or not the run's.
std::unique_ptr<RebuiltObjective> rebuild_objective(const std::string& record,
                                                    const std::filesystem::path& trace,
                                                    const std::filesystem::path& data_directory,
                                                    int threads);

}  // namespace halp
