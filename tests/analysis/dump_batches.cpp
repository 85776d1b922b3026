// Takes the flags of halp train, and prints each training batch as a line of JSON.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "halp/experiments/experiment.hpp"
#include "run_flags.hpp"

int main(int argc, char** argv) try {
  const auto request =
      halp::cli::parse_train_flags(std::vector<std::string>(argv + 1, argv + argc));
  if (!request) return 0;
  halp::Experiment experiment{halp::ResolvedRun(*request)};
  const halp::Problem problem = experiment.problem();
  for (const halp::Batch& batch : problem.train) {
    fmt::print("{{\"inputs\": [{}], \"targets\": [{}], \"widths\": [{}]}}\n",
               fmt::join(problem.engine.values(batch.inputs), ","),
               fmt::join(problem.engine.values(batch.targets), ","), fmt::join(batch.widths, ","));
  }
  return 0;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
