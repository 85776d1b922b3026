// halp reproduce
#include <fmt/format.h>

#include <algorithm>

#include "command_line.hpp"
#include "commands.hpp"
#include "halp/emu/error.hpp"
#include "halp/experiments/dataset.hpp"
#include "reproduce/differences.hpp"
#include "reproduce/tables.hpp"
#include "run_flags.hpp"
#include "support/stop_signal.hpp"
#include "support/text.hpp"
#include "sweep/run_sweep.hpp"
#include "sweep/summary.hpp"

namespace halp::cli {
namespace {

using namespace reproduce;
using namespace sweep;
namespace fs = std::filesystem;

struct Request {
  std::vector<std::string> names;
  std::optional<fs::path> out;
  fs::path data_directory = default_data_directory();
  std::optional<std::size_t> epochs;
  std::optional<std::size_t> seeds;
  std::optional<std::size_t> batch_size;
  std::optional<std::size_t> warm_epochs;
  std::optional<std::size_t> train_limit;
  std::optional<std::size_t> test_limit;
  std::vector<std::string> only;
  bool quick = false;
  bool eight_bit = false;
  bool cuda = false;
  bool dry_run = false;
  RunnerOptions runner;
  SlurmOptions slurm;
};

constexpr const char* choices = "mnist, lenet, lstm or resnet";

std::optional<Request> parse_flags(std::span<const std::string> arguments) {
  Request request;
  CommandLine line("reproduce", "Run an experiment of the paper, beside its published figures");
  line.operands("NAME", choices, request.names);
  line.option("--out", "DIR", "Keeps the runs, to resume or extend them (default reproduce-NAME)",
              text_into(request.out));
  line.option("--data-dir", "DIR", "Holds the data sets (default $HALP_DATA_DIR, or ~/.cache/halp)",
              text_into(request.data_directory));
  line.flag("--eight-bit", "Add HALP, lp-sgd and SGD with master weights, all in FP8",
            request.eight_bit);
  line.option("--only", "METHOD,...", "Run only these rows of the tables",
              [&](const std::string& text) { request.only = split(text, ','); });
  line.flag("--dry-run", "List the runs and how they differ from the paper's, and do none",
            request.dry_run);

  line.group("Size (default: the paper's)");
  line.flag("--quick", "A first look: one seed, few epochs and, but for mnist, a subset",
            request.quick);
  line.option("-e,--n-epochs", "N", "Epochs (100)", count_into(request.epochs));
  line.option("--seeds", "N", "Average the seeds 1 to N (3)", count_into(request.seeds));
  line.option("--warm-epochs", "N", "For resnet: epochs of fp16 SGD before each run (300)",
              count_into(request.warm_epochs));
  line.option("--train-limit", "N", "Use only the first N training examples",
              count_into(request.train_limit));
  line.option("--test-limit", "N", "Use only the first N test examples",
              count_into(request.test_limit));
  line.option("-bs,--batch-size", "N", "Examples in a step", count_into(request.batch_size));

  line.group("Running");
  line.flag("--cuda", "Train on a GPU", request.cuda);
  add_runner_flags(line, request.runner);
  add_slurm_flags(line, request.slurm);
  if (!line.parse(arguments)) return std::nullopt;
  check_slurm_flags(request.slurm);

  if (request.names.empty()) throw InputError(fmt::format("name the experiment: {}", choices));
  if (request.names.size() > 1) {
    throw InputError(fmt::format("unexpected argument '{}'", request.names[1]));
  }
  return request;
}

Study make_study(const Request& request) {
  const PaperExperiment& paper = find_paper_experiment(request.names[0]);
  if (request.warm_epochs && paper.full.warm_epochs == 0) {
    throw InputError(fmt::format("--warm-epochs is for resnet: {} has no warm start", paper.name));
  }
  const Scale& base = request.quick ? paper.quick : paper.full;
  Study study{.paper = paper,
              .scale = {.epochs = request.epochs.value_or(base.epochs),
                        .seeds = request.seeds.value_or(base.seeds),
                        .batch_size = request.batch_size.value_or(base.batch_size),
                        .warm_epochs = request.warm_epochs.value_or(base.warm_epochs),
                        .train_limit = request.train_limit ? request.train_limit : base.train_limit,
                        .test_limit = request.test_limit ? request.test_limit : base.test_limit},
              .methods = choose_methods(request.only, request.eight_bit),
              .data_directory = fs::current_path() / request.data_directory,
              .cuda = request.cuda};
  if (const std::size_t runs = study.curves().size() * study.scale.seeds; runs > most_runs) {
    throw InputError(fmt::format("--seeds {} makes {} runs, but the limit is {}", study.scale.seeds,
                                 runs, most_runs));
  }
  return study;
}

/// One call of the command. The warm starts, if any, are a sweep before the main one, whose runs
/// cannot be checked or named until the models that they load exist.
class Reproduction {
 public:
  explicit Reproduction(const Request& request)
      : request_(request),
        study_(make_study(request)),
        out_(fs::current_path() /
             request.out.value_or(fmt::format("reproduce-{}", study_.paper.name))),
        warm_{std::string(study_.paper.title), Planner(out_).plan(study_.warm_starts())} {
    for (const PlannedRun& run : warm_.runs) warm_folders_.push_back(run_folder(out_, run.id));
  }

  Status list() const {
    const std::vector<RunRecord> warm = read_results(out_, warm_.runs);
    if (is_warm(warm)) {
      const Plan plan = whole_plan();
      list_runs(plan, read_results(out_, plan.runs));
    } else {
      list_runs(warm_, warm);
      // Their ids are not known yet.
      for (const RunRequest& run : study_.runs(warm_folders_)) {
        fmt::print("{:{}}  {:8}  halp train {}\n", "?", warm_.runs[0].id.size(), "missing",
                   one_line(flags_text(run.settings)));
      }
    }
    fmt::print("{}", differences());
    return Status::done;
  }

  Status run() const {
    std::optional<std::vector<RunRecord>> warm = read_results(out_, warm_.runs);
    if (!is_warm(*warm)) {
      warm = run_sweep(out_, warm_, request_.runner, request_.slurm);
      if (!warm) {
        fmt::print(stderr, "halp: run this again after the warm starts, for the other runs\n");
        return left_to_slurm();
      }
      if (!is_warm(*warm)) return report_cold(*warm);
    }
    const Plan plan = whole_plan();
    const std::string unlike = differences();  // Of the data that the runs are about to read.
    const auto results = run_sweep(out_, plan, request_.runner, request_.slurm);
    if (!results) return left_to_slurm();
    if (!stop_signalled()) {
      const Scale& scale = study_.scale;
      fmt::print("{}{}: {}, {}\n{}{}", study_.paper.title, is_reduced(study_) ? ", REDUCED" : "",
                 counted(scale.epochs, "epoch"), counted(scale.seeds, "seed"),
                 study_tables(study_, *results, *warm), unlike);
    }
    return done_if(report_outcome(out_, *results));
  }

 private:
  static bool is_warm(std::span<const RunRecord> warm) {
    return std::ranges::all_of(
        warm, [](const RunRecord& run) { return run.status == RunStatus::finished; });
  }

  static Status left_to_slurm() { return done_if(!stop_signalled()); }

  Status report_cold(std::span<const RunRecord> warm) const {
    const auto diverged = std::ranges::find(warm, RunStatus::diverged, &RunRecord::status);
    if (diverged == warm.end()) return done_if(report_outcome(out_, warm));
    fmt::print(stderr, "halp: error: the warm start of seed {} {}\n", diverged - warm.begin() + 1,
               one_line(diverged->message));
    return Status::diverged;
  }

  /// The study's runs, and then the warm starts.
  Plan whole_plan() const {
    Plan plan{warm_.name, Planner(out_).plan(study_.runs(warm_folders_))};
    plan.runs.insert(plan.runs.end(), warm_.runs.begin(), warm_.runs.end());
    return plan;
  }

  std::string differences() const {
    std::string text = "\nHow this differs from the authors' runs\n";
    for (const std::string& line : list_differences(study_)) text += fmt::format("- {}\n", line);
    return text;
  }

  const Request& request_;
  Study study_;
  fs::path out_;
  Plan warm_;
  std::vector<fs::path> warm_folders_;
};

}  // namespace

Status reproduce_command(std::span<const std::string> arguments) {
  const std::optional request = parse_flags(arguments);
  if (!request) return Status::done;
  const Reproduction reproduction(*request);
  return request->dry_run ? reproduction.list() : reproduction.run();
}

}  // namespace halp::cli
