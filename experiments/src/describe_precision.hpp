// The precision of a run, as its trace records it.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "halp/experiments/train_config.hpp"

namespace halp {

/// Adds the options that give the same formats, modes and accumulator as the resolved `config`.
void describe_precision(const TrainConfig& config, nlohmann::ordered_json& json);

}  // namespace halp
