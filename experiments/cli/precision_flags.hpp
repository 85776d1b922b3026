// The flags of halp train that concern number formats.
#pragma once

#include "command_line.hpp"
#include "halp/experiments/train_config.hpp"

namespace halp::cli {

void add_precision_flags(CommandLine& line, TrainConfig& config);

}  // namespace halp::cli
