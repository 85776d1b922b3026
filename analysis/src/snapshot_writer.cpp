#include "snapshot_writer.hpp"

#include <bit>
#include <map>
#include <system_error>

#include "trace_file.hpp"

namespace halp {
namespace {

/// A row of the index, to the bit: a run's loss tells its snapshot from another run's.
using Key = std::pair<double, std::uint64_t>;

Key key_of(std::span<const double> index, std::size_t row) {
  return {index[2 * row], std::bit_cast<std::uint64_t>(index[2 * row + 1])};
}

/// Calls `read`, which may stop at damage. A file that only cannot be read just now is no such
/// case: to go on would lose its snapshots.
template <class Read>
void unless_damaged(const Read& read) {
  try {
    read();
  } catch (const hdf5::SystemFailure&) {
    throw;
  } catch (const std::system_error&) {
    throw;
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch)
  } catch (const InputError&) {          // NOLINT(bugprone-empty-catch)
  }
}

/// The snapshots of a trace that may be missing or damaged, and then has none or fewer. Each has
/// deflate's checksum, so one flipped bit need not cost them all.
class OldSnapshots {
 public:
  explicit OldSnapshots(const std::filesystem::path& path) {
    unless_damaged([&] {
      file_ = open_trace(path);
      const auto index = hdf5::read_array(hdf5::open(file_, schema::snapshot_index.path)).values;
      for (std::size_t row = 0; row < index.size() / 2; ++row) rows_[key_of(index, row)] = row;
    });
  }

  std::optional<FlatSnapshot> find(const Key& key) const {
    if (!rows_.contains(key)) return std::nullopt;
    const auto part = [&](std::size_t i) {
      return hdf5::read_row(hdf5::open(file_, schema::snapshot_parts.at(i)), rows_.at(key));
    };
    std::optional<FlatSnapshot> snapshot;
    unless_damaged([&] { snapshot = FlatSnapshot{0, part(0), part(1), part(2)}; });
    return snapshot;
  }

 private:
  hdf5::Handle file_;
  std::map<Key, std::size_t> rows_;
};

}  // namespace

SnapshotWriter::SnapshotWriter(LiveFile& file, const FiniteSum& sum) : file_(file) {
  std::vector<std::string> names;
  std::vector<double> layout;
  std::size_t offset = 0;
  for (const bool trained : {true, false}) {
    for (const Parameter& tensor : trained ? sum.parameters() : sum.buffers()) {
      const Shape& shape = tensor.shape;
      names.push_back(tensor.name);
      for (const std::size_t count : {std::size_t{trained}, offset, shape.size(), shape.rank(),
                                      shape[0], shape[1], shape[2], shape[3]}) {
        layout.push_back(static_cast<double>(count));
      }
      offset += shape.size();
    }
    if (trained) widths_[2] = offset;
  }
  widths_[0] = widths_[1] = offset;
  file.add_texts(schema::snapshot_names).append(names);
  file.add_matrix(schema::snapshot_layout).append(layout);
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    parts_.at(i) = &file.add_compressed(schema::snapshot_parts.at(i), widths_.at(i));
  }
}

void SnapshotWriter::append(const FlatSnapshot& snapshot) {
  const std::array values{&snapshot.center, &snapshot.delta, &snapshot.gradient};
  std::size_t bytes = 0;
  for (std::size_t i = 0; i < parts_.size(); ++i) bytes += parts_.at(i)->growth(widths_.at(i));
  file_.with_room(bytes, [&] {
    for (std::size_t i = 0; i < parts_.size(); ++i) parts_.at(i)->append(*values.at(i));
  });
}

std::vector<double> SnapshotWriter::carry_over(const std::filesystem::path& from,
                                               std::span<const double> index) {
  std::vector<double> found;
  if (index.empty()) return found;
  const OldSnapshots old(from);
  for (std::size_t row = 0; row < index.size() / 2; ++row) {
    const std::optional<FlatSnapshot> snapshot = old.find(key_of(index, row));
    if (!snapshot || widths_ != std::array{snapshot->center.size(), snapshot->delta.size(),
                                           snapshot->gradient.size()}) {
      continue;
    }
    append(*snapshot);
    found.insert(found.end(), {index[2 * row], index[2 * row + 1]});
  }
  return found;
}

}  // namespace halp
