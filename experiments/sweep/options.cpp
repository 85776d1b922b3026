#include "sweep/options.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <initializer_list>

#include "halp/emu/error.hpp"
#include "halp/experiments/dataset.hpp"
#include "halp/solvers/train.hpp"
#include "train_flags.hpp"

namespace halp::cli {
namespace {

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

}  // namespace

std::vector<CommandLine::Flag> sweep_flags() {
  const auto train = std::make_shared<TrainFlags>();
  std::vector<CommandLine::Flag> flags(train->line().flags().begin(), train->line().flags().end());
  for (CommandLine::Flag& flag : flags) {
    if (!flag.set) continue;
    // The setter writes to `train`, so it must keep that alive.
    flag.set = [train, set = flag.set](const std::string& text) { set(text); };
    // halp train takes these two as text, and looks them up later.
    if (flag.name == "--solver") flag.set = [](const std::string& text) { find_solver(text); };
    if (flag.name == "--model") flag.set = [](const std::string& text) { find_model(text); };
  }
  for (const std::string_view key : {exponent_key, mantissa_key}) {
    flags.push_back({std::string(key), std::string(key), "", "N",
                     [](const std::string& text) { parse_count(text, 0); }});
  }
  return flags;
}

std::string_view nearest_key(const std::string& typed, std::span<const std::string_view> keys) {
  return nearest_name(usual_meaning("--" + typed).substr(2), keys);
}

std::string solver_name(std::string_view text) {
  return text.empty() ? SolverOptions().solver : std::string(find_solver(text).name);
}

bool same_solver(std::string_view a, std::string_view b) {
  const NamedSolver& first = find_solver(a);
  const NamedSolver& second = find_solver(b);
  return first.make == second.make && first.family == second.family;
}

void require_sweepable(const CommandLine::Flag& flag) {
  if (is_among(flag.name,
               {"--trace", "--checkpoint-dir", "--resume", "--force", "--json", "--log-steps"})) {
    throw InputError(fmt::format(
        "{} is not for a sweep, which gives each run its own trace, checkpoint and results",
        flag.name));
  }
}

bool is_path(const CommandLine::Flag& flag, std::string_view value,
             const std::filesystem::path& folder) {
  if (flag.name != "--dataset") return flag.value == "FILE" || flag.value == "DIR";
  return is_data_file(value, folder) || is_data_file(value);
}

bool is_own_name(const CommandLine::Flag& flag, std::string_view value) {
  // R saves a column "Price (USD)" as Price..USD.
  const bool names = flag.value.starts_with("COLUMN") || flag.name == "--arrays";
  return is_path(flag, value) ||
         (names && value.find_first_not_of("0123456789.,-") != std::string_view::npos);
}

// A group that is not named here counts, so a new one costs time but never gives a wrong answer.
bool shapes_problem(const CommandLine::Flag& flag) {
  return is_among(flag.name, {"--batch-size", "--paper", "--float-debug", "--double-debug"}) ||
         !(is_among(flag.group, {"Solver", "Formats", "Rounding", "Sums in matrix products",
                                 "Centre and checks", "Output", "Device"}) ||
           flag.group.starts_with("Mixed precision") || flag.group.starts_with("The fixed-point"));
}

}  // namespace halp::cli
