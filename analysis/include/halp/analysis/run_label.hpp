/// \file
/// Names a run by its solver and its precision.
#pragma once

#include <string>
#include <vector>

namespace halp {

/// The solver, the format, and each setting that is not what those two imply, from a trace's
/// config. Such as {"lp-sgd", "e4m3", "stoc", "gradients e5m2", "fc1=fp16", "accumulate h100"}.
/// \throws InputError unless `config` is a JSON object.
std::vector<std::string> label_words(const std::string& config);

}  // namespace halp
