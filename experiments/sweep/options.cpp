#include "sweep/options.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <initializer_list>

#include "halp/emu/error.hpp"

namespace halp::cli {
namespace {

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

}  // namespace

void require_sweepable(const CommandLine::Flag& flag) {
  if (is_among(flag.name, {"--trace", "--checkpoint-dir", "--resume", "--force", "--json",
                           "--log-steps", "--resnet-save-ckpt"})) {
    throw InputError(fmt::format(
        "{} is not for a sweep, which gives each run its own trace, checkpoint and results",
        flag.name));
  }
}

bool is_path(const CommandLine::Flag& flag, std::string_view value) {
  if (flag.name == "--dataset") return value.find_first_of("./") != std::string_view::npos;
  return flag.value == "FILE" || flag.value == "DIR";
}

// A group that is not named here counts, so a new one costs time but never gives a wrong answer.
bool shapes_problem(const CommandLine::Flag& flag) {
  return is_among(flag.name, {"--batch-size", "--paper", "--float-debug", "--double-debug"}) ||
         !(is_among(flag.group, {"Solver", "Formats", "Rounding", "Sums in matrix products",
                                 "Centre and checks", "Output", "Device"}) ||
           flag.group.starts_with("Mixed precision") || flag.group.starts_with("The fixed-point"));
}

}  // namespace halp::cli
