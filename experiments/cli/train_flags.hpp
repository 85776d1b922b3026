// The flags of halp train.
#pragma once

#include <filesystem>
#include <optional>
#include <span>

#include "command_line.hpp"
#include "halp/experiments/train_config.hpp"
#include "halp/solvers/statistics.hpp"

namespace halp::cli {

/// A run, and where its results go.
struct TrainRequest {
  TrainConfig config;
  std::optional<std::filesystem::path> trace;
  std::optional<std::filesystem::path> checkpoint_dir;
  bool resume = false;
  bool force = false;
  bool json = false;
  bool log_steps = false;
  Watch watch{};  // What the trace is to hold beyond its default.
};

/// The flags of halp train, for one use.
class TrainFlags {
 public:
  TrainFlags();

  const CommandLine& line() const { return line_; }
  /// As parse_train_flags.
  std::optional<TrainRequest> parse(std::span<const std::string> arguments);

 private:
  TrainRequest request_;
  bool cuda_ = false;
  std::optional<Device> device_;
  CommandLine line_;
};

/// Returns nothing if the help was asked for, and has been printed.
std::optional<TrainRequest> parse_train_flags(std::span<const std::string> arguments);

}  // namespace halp::cli
