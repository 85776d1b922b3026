// How a study departs from the authors' experiment.
#pragma once

#include <string>
#include <vector>

#include "reproduce/study.hpp"

namespace halp::reproduce {

/// Whether it has fewer epochs, seeds or examples.
bool is_reduced(const Study& study);

/// A line for each. It reads the data files, to compare them with the official ones.
std::vector<std::string> list_differences(const Study& study);

}  // namespace halp::reproduce
