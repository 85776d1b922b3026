// The measured figures of a study, beside the published ones.
#pragma once

#include <span>
#include <string>

#include "reproduce/study.hpp"
#include "sweep/results.hpp"

namespace halp::reproduce {

/// `results` are those of Study::runs, and `warm` those of the seeds' warm starts.
std::string study_tables(const Study& study, std::span<const sweep::RunRecord> results,
                         std::span<const sweep::RunRecord> warm);

}  // namespace halp::reproduce
