// Writes the group /snapshots of a trace, but for its index.
#pragma once

#include "halp/solvers/finite_sum.hpp"
#include "live_file.hpp"

namespace halp {

class SnapshotWriter {
 public:
  /// Adds the data sets to a file that is not live yet, and writes the model's names and shapes.
  SnapshotWriter(LiveFile& file, const FiniteSum& sum);

  void append(const FlatSnapshot& snapshot);
  /// Copies from another trace the snapshots with these rows of the index, and returns the rows of
  /// those that it found.
  std::vector<double> carry_over(const std::filesystem::path& from, std::span<const double> index);

 private:
  LiveFile& file_;
  std::array<std::size_t, 3> widths_{};
  std::array<LiveFile::Array*, 3> parts_{};  // Centre, delta and gradient.
};

}  // namespace halp
