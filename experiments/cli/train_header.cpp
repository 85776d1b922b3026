#include "train_header.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "format_text.hpp"
#include "halp/emu/names.hpp"

namespace halp::cli {
namespace {

void row(std::string_view label, const std::string& text) {
  fmt::print(stderr, "  {:12}{}\n", label, text);
}

void print_precision(const TrainConfig& config, const NamedSolver& solver) {
  const PrecisionPolicy& policy = config.solver.precision;
  const auto& formats = policy.formats;
  if (std::count(formats.begin(), formats.end(), formats[0]) == std::ssize(formats)) {
    row("format", range_text(formats[0]));
  } else {
    for (std::size_t role = 0; role < formats.size(); ++role) {
      row(role_names.names.at(role), range_text(formats.at(role)));
    }
  }
  row("precision",
      fmt::format("rounding {}, scaling {}, accumulate {}{}",
                  config.precision.rounding ? rounding_names.name(policy.rounding) : "void",
                  scaling_names.name(policy.scaling), accumulator_names.name(policy.accumulator),
                  config.solver.paper ? ", the paper's numerics" : ""));
  if (solver.family == Family::bit_centered) {
    row("centre", fmt::format("{}, delta rule {}, {}", format_name(policy.center),
                              delta_rule_names.name(policy.delta_rule),
                              config.solver.on_site ? "computed on site" : "cached"));
  } else if (solver.recenters) {
    row("snapshot", fmt::format("full gradient summed in {}",
                                format_name(snapshot_sum_precision(config.solver).format)));
  }
}

}  // namespace

void print_header(const Experiment& experiment) {
  const TrainConfig& config = experiment.config();
  const SolverOptions& options = config.solver;
  const Dataset& data = experiment.data();
  const NamedSolver& solver = find_solver(options.solver);
  std::size_t weights = 0;
  for (const Parameter& parameter : experiment.model().parameters()) {
    weights += parameter.shape.size();
  }

  fmt::print(stderr, "halp {} on {}\n", version(), experiment.device());
  row("data",
      fmt::format("{} ({}): {} training and {} test examples{}", config.data.name, data.source,
                  data.train_size, data.test_size, options.shuffle ? ", shuffled" : ""));
  row("model", fmt::format("{}: {} parameters, seed {}", config.model, weights, options.seed));
  row("solver", fmt::format("{}: {} epochs of {} steps, batch {}, alpha {}, momentum {}, reg {}{}",
                            solver.name, options.epochs, data.train.size(), config.data.batch_size,
                            options.learning_rate, options.momentum, options.weight_decay,
                            solver.recenters ? fmt::format(", T {}", options.period) : ""));
  if (!options.lr_milestones.empty()) {
    row("schedule", fmt::format("alpha times {} after epochs {}", options.lr_gamma,
                                fmt::join(options.lr_milestones, ", ")));
  }
  if (config.resnet.load) {
    row("start", resnet_checkpoint_path(config.resnet, *config.resnet.load_epoch).string());
  }
  print_precision(config, solver);
  for (const std::string& warning : experiment.warnings()) {
    fmt::print(stderr, "halp: warning: {}\n", warning);
  }
}

}  // namespace halp::cli
