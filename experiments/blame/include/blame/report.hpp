// What `halp blame` prints.
#pragma once

#include "blame/blame.hpp"

namespace halp {

/// One line, without its end.
std::string trial_text(const TrialResult& trial);
/// The report, in which advice is spelt as flags.
std::string blame_text(const Blame& blame);
/// One JSON object, which has all the keys of diagnosis_json.
std::string blame_json(const Blame& blame);

}  // namespace halp
