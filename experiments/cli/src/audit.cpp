// halp audit
#include <fmt/format.h>

#include <cstdio>
#include <limits>

#include "audit_report.hpp"
#include "command_line.hpp"
#include "commands.hpp"
#include "halp/emu/error.hpp"
#include "run/objective_run.hpp"
#include "run/record.hpp"
#include "support/available_memory.hpp"
#include "support/progress.hpp"
#include "support/text.hpp"

namespace halp::cli {
namespace {

constexpr std::size_t all = std::numeric_limits<std::size_t>::max();

struct AuditFlags {
  std::filesystem::path trace;
  std::filesystem::path data_directory;
  AuditRequest request;
  bool no_optimum = false;
  bool json = false;
  int threads = 0;
};

CommandLine::Setter count_or_all_into(std::optional<std::size_t>& field) {
  return [&field](const std::string& text) {
    try {
      field = lower_case(text) == "all" ? all : parse_count(text);
    } catch (const InputError&) {
      throw InputError(fmt::format("'{}' is neither a positive whole number nor 'all'", text));
    }
  };
}

std::optional<AuditFlags> parse_flags(std::span<const std::string> arguments) {
  AuditFlags flags;
  AuditRequest& request = flags.request;
  std::vector<std::string> traces;
  CommandLine line("audit", "Recompute in 50 digits what a run believed, and find its optimum");
  line.operands("TRACE", "Written by `halp train --trace FILE --trace-snapshots`", traces);
  line.option("--sample", "N|all", "The first N training examples (default: what fits the time)",
              count_or_all_into(request.examples));
  line.option("--snapshots", "N|all", "N of them, evenly spaced (default: what fits the time)",
              count_or_all_into(request.snapshots));
  line.option("--seconds", "X", "That time, as estimated for one core (default 60)",
              [&](const std::string& text) { request.seconds = parse_positive(text); });
  line.flag("--no-optimum", "Leave out the optimum of logreg or linreg", flags.no_optimum);
  line.option("--data-dir", "DIR", "Holds the data sets (default $HALP_DATA_DIR, or ~/.cache/halp)",
              [&](const std::string& text) { flags.data_directory = text; });
  add_threads_option(line, flags.threads);
  line.flag("--json", "Print one JSON object", flags.json);
  if (!line.parse(arguments)) return std::nullopt;
  if (traces.size() != 1) throw InputError("give one trace: halp audit TRACE");
  flags.trace = traces[0];
  return flags;
}

std::string time_text(double seconds) {
  if (seconds < 100) return fmt::format("{:.0f} s", std::max(seconds, 1.0));
  if (seconds < 6000) return fmt::format("{:.0f} min", seconds / 60);
  return fmt::format("{:.0f} h", seconds / 3600);
}

std::string plan_text(const AuditPlan& plan) {
  return fmt::format("{} on {}: about {} on one core, and {:.1f} GB",
                     counted(plan.rows.size(), "snapshot"), counted(plan.examples, "example"),
                     time_text(plan.cost.seconds), std::max(plan.cost.bytes / 1e9, 0.1));
}

/// Says what a plan will take, and if it leaves anything out, what everything would.
void print_plan(const AuditPlan& plan, const AuditPlan& whole) {
  fmt::print(stderr, "auditing {}\n", plan_text(plan));
  if (plan.examples == whole.examples && plan.rows == whole.rows) return;
  fmt::print(stderr, "--sample all --snapshots all would audit {}\n", plan_text(whole));
}

void require_memory(const AuditPlan& plan) {
  const auto available = static_cast<double>(available_memory());
  if (plan.cost.bytes <= available) return;
  throw InputError(fmt::format(
      "the audit needs about {:.1f} GB, but {:.1f} GB are available. A --sample of less than one "
      "batch needs less",
      plan.cost.bytes / 1e9, available / 1e9));
}

/// Draws a bar, while it lives, for work of at most so many seconds.
class Phase {
 public:
  Phase(AuditedRun& run, std::string_view label, double seconds) : run_(run) {
    run.progress = [this, label, seconds](double more) {
      done_ += more;
      if (bar_.is_due()) bar_.show(label, done_, seconds);
    };
  }
  Phase(const Phase&) = delete;
  Phase& operator=(const Phase&) = delete;
  ~Phase() {
    run_.progress = [](double) {};
  }

 private:
  AuditedRun& run_;
  ProgressBar bar_;
  double done_ = 0;
};

/// The optimum may take three quarters of the time. Returns what it took.
double add_optimum(AuditReport& report, AuditedRun& run, const AuditFlags& flags,
                   Prediction prediction) {
  const double seconds = 0.75 * flags.request.seconds;
  const Phase phase(run, "at most, for the optimum", seconds);
  const Optimum& optimum = report.optimum.emplace(
      find_optimum(run, prediction, read_snapshot(flags.trace, report.snapshots - 1), seconds));
  for (std::size_t row = 0; optimum.search == Optimum::Search::found && row < report.snapshots;
       ++row) {
    const Snapshot snapshot = read_snapshot(flags.trace, row);
    report.distances.push_back(
        {snapshot.step, optimum.distance(snapshot), optimum.distance_error(snapshot)});
  }
  return optimum.seconds;
}

}  // namespace

Status audit_command(std::span<const std::string> arguments) {
  std::optional<AuditFlags> flags = parse_flags(arguments);
  if (!flags) return Status::done;
  const Trace trace = read_trace(flags->trace);
  const std::size_t snapshots = trace.snapshots.rows();
  if (snapshots == 0) {
    throw InputError(fmt::format(
        "the trace '{}' has no snapshots. Train with --trace-snapshots, at least as far as the "
        "first recentering or, for SGD, the end of an epoch",
        flags->trace.string()));
  }
  std::unique_ptr<RebuiltObjective> objective;
  std::unique_ptr<Experiment> experiment;
  if (is_objective_run(trace.config)) {
    objective =
        rebuild_objective(trace.config, flags->trace, flags->data_directory, flags->threads);
  } else {
    experiment = rebuild_run(trace.config, flags->data_directory, flags->trace, flags->threads);
  }
  AuditedRun run =
      objective ? AuditedRun(objective->engine, objective->sum, objective->options, flags->threads)
                : AuditedRun(experiment->problem(), experiment->config().solver, flags->threads);
  AuditReport report{
      .train_size = experiment ? experiment->data().train_size : count_examples(run.sum.batches()),
      .snapshots = snapshots,
      .weight_decay = run.options.penalty()};

  // The search for the optimum holds the examples dense.
  const std::string model = experiment ? experiment->config().model : "";
  if ((model == "logreg" || model == "linreg") && !run.sum.batches()[0].sparse &&
      !flags->no_optimum) {
    flags->request.seconds -=
        add_optimum(report, run, *flags, experiment->config().data.prediction);
  }
  const AuditPlan plan = plan_audit(run, snapshots, flags->request);
  require_memory(plan);
  print_plan(plan, plan_audit(run, snapshots, {all, all}));
  report.examples = plan.examples;
  {
    const Phase phase(run, "for the snapshots", plan.cost.seconds);
    for (const std::size_t row : plan.rows) {
      report.audits.push_back(audit(run, read_snapshot(flags->trace, row), plan.examples));
    }
  }
  fmt::print("{}", flags->json ? audit_json(report) : audit_text(report));
  return Status::done;
}

}  // namespace halp::cli
