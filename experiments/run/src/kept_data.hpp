// The audit needs a run's data. What came from the caller's memory is therefore saved, if snapshots
// are, in an HDF5 file beside the trace. The trace itself, which is made to be shared, holds none.
#pragma once

#include "halp/experiments/run_spec.hpp"
#include "halp/solvers/traced_objective.hpp"

namespace halp {

/// A JSON object that describes some arrays.
struct KeptData {
  std::string description;
  std::vector<std::vector<double>> arrays;
};

/// \throws InputError if a file has the name that the trace's data would get, unless it holds
/// another run's data and those may be replaced.
void require_room_for_kept_data(const std::filesystem::path& trace, bool replace);
/// Looks in `directory`, if that is given, and beside the trace. \throws InputError.
KeptData read_kept_data(const std::filesystem::path& trace, const std::filesystem::path& directory);

/// Saves the arrays of a run, and any model that came from no file.
void keep_arrays(const std::filesystem::path& trace, const RunSpec& run);
/// Gives them to a run. It refers to `kept`.
void restore_arrays(const KeptData& kept, RunSpec& run);

/// The CRC-32 of a traced function and its penalties.
std::uint32_t checksum_of(const TracedFunction& function, std::span<const double> penalties);
void keep_function(const std::filesystem::path& trace, const TracedFunction& function,
                   std::span<const double> penalties);
/// The function refers to `kept`, whose first array is the penalties.
TracedFunction restore_function(const KeptData& kept);

}  // namespace halp
