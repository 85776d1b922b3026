// Telling from their descriptions whether two runs compute the same bits.
#pragma once

#include <string>

namespace halp {

/// Each setting that bears on results and differs between two results of Experiment::describe, as
/// in "alpha is 0.1 there and 0.2 here". Empty if there is none.
std::string run_differences(const std::string& there, const std::string& here);

}  // namespace halp
