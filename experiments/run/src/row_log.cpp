#include "row_log.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <bit>
#include <cstring>

#include "halp/emu/error.hpp"
#include "support/checksum.hpp"
#include "support/staged_file.hpp"
#include "support/text.hpp"

namespace halp {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little, "numbers are copied as they lie");

constexpr std::string_view header = "halp rows 1\n";

fs::path log_path(const fs::path& folder, std::int64_t number) {
  return folder / fmt::format("checkpoint-{}.rows", number);
}

std::string joined_names(const TraceRows& rows) {
  std::string text;
  for (const std::string& name : rows.names()) text += name + '\0';
  return text;
}

/// The second line of a log: the path of each column and matrix.
std::string layout_of(const TraceRows& rows) {
  std::string line;
  for (const TraceRows::Column& column : rows.columns()) line += column.path + ' ';
  for (const TraceRows::Matrix& matrix : rows.matrices()) line.append(matrix.path) += ' ';
  line.back() = '\n';
  return line;
}

std::vector<double>& values_at(const std::string& path, TraceRows& rows) {
  for (TraceRows::Column& column : rows.columns()) {
    if (column.path == path) return column.values;
  }
  for (TraceRows::Matrix& matrix : rows.matrices()) {
    if (matrix.path == path) return matrix.values;
  }
  throw InputError(fmt::format("the checkpoint holds '{}', so a newer halp wrote it", path));
}

/// The bytes of each column and matrix, and last of the names. All of them only grow.
std::vector<std::string_view> blocks_of(const TraceRows& rows, std::string_view names) {
  std::vector<std::string_view> blocks;
  const auto add = [&blocks](std::span<const double> values) {
    blocks.emplace_back(reinterpret_cast<const char*>(values.data()), values.size_bytes());
  };
  for (const TraceRows::Column& column : rows.columns()) add(column.values);
  for (const TraceRows::Matrix& matrix : rows.matrices()) add(matrix.values);
  blocks.push_back(names);
  return blocks;
}

std::string_view take(std::string_view& bytes, std::uint64_t count) {
  if (count > bytes.size()) throw std::runtime_error("a block of its rows is cut short");
  const std::string_view taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return taken;
}

std::string_view take_block(std::string_view& bytes) {
  std::uint64_t count = 0;
  std::memcpy(&count, take(bytes, sizeof count).data(), sizeof count);
  return take(bytes, count);
}

void take_numbers(std::string_view& bytes, std::vector<double>& values) {
  const std::string_view block = take_block(bytes);
  const std::size_t count = block.size() / sizeof(double);
  if (count == 0) return;
  values.resize(values.size() + count);
  std::memcpy(&values[values.size() - count], block.data(), count * sizeof(double));
}

}  // namespace

bool is_row_log_name(const fs::path& name) {
  return name.string().starts_with("checkpoint-") && name.extension() == ".rows";
}

TraceRows read_row_log(const fs::path& folder, const RowLogExtent& extent) {
  const fs::path path = log_path(folder, extent.number);
  const auto damage = [&path](std::string_view fault) {
    return std::runtime_error(fmt::format("its rows, '{}', {}", path.filename().string(), fault));
  };
  if (!fs::exists(path)) throw damage("are not beside it");
  const Descriptor file(path, O_RDONLY);
  if (file.size() < extent.bytes) throw damage("are cut short");
  const std::string content = file.read_at(0, extent.bytes);
  if (crc_after(0, content) != extent.checksum) throw damage("do not match their checksum");

  TraceRows rows;
  std::string_view bytes = content;
  take(bytes, header.size());
  const std::vector<std::string> layout = split(take(bytes, bytes.find('\n')), ' ');
  take(bytes, 1);
  while (!bytes.empty()) {
    for (const std::string& block : layout) take_numbers(bytes, values_at(block, rows));
    for (std::string_view names = take_block(bytes); !names.empty(); take(names, 1)) {
      rows.position_of(std::string(take(names, names.find('\0'))));
    }
  }
  return rows;
}

void RowLog::adopt(const RowLogExtent& extent, const TraceRows& rows) {
  // A log that is shared with another folder, through a link, is also another run's to append to.
  const fs::path path = log_path(folder_, extent.number);
  if (!fs::is_regular_file(fs::symlink_status(path)) || fs::hard_link_count(path) > 1) return;
  const std::string layout = layout_of(rows);
  if (Descriptor(path, O_RDONLY).read_at(header.size(), layout.size()) != layout) return;
  extent_ = extent;
  const std::string names = joined_names(rows);
  for (const std::string_view block : blocks_of(rows, names)) logged_.push_back(block.size());
}

RowLogExtent RowLog::append(const TraceRows& rows) {
  const std::string names = joined_names(rows);
  const std::vector<std::string_view> blocks = blocks_of(rows, names);
  logged_.resize(blocks.size());
  std::string record = extent_ ? "" : std::string(header) + layout_of(rows);
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    const std::uint64_t count = blocks[i].size() - logged_[i];
    record.append(reinterpret_cast<const char*>(&count), sizeof count);
    record += blocks[i].substr(logged_[i]);
  }

  RowLogExtent extent = extent_.value_or(RowLogExtent{.number = 1});
  if (extent_) {
    const Descriptor file(log_path(folder_, extent.number), O_WRONLY);
    file.write_at(extent.bytes, record);
    file.sync();
  } else {
    while (fs::exists(fs::symlink_status(log_path(folder_, extent.number)))) ++extent.number;
    write_file(log_path(folder_, extent.number), record);
  }
  extent.bytes += record.size();
  extent.checksum = crc_after(extent.checksum, record);
  for (std::size_t i = 0; i < blocks.size(); ++i) logged_[i] = blocks[i].size();
  return extent_.emplace(extent);
}

void RowLog::remove_others() const {
  const fs::path own = log_path(folder_, extent_.value().number).filename();
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    const fs::path name = entry.path().filename();
    if (is_row_log_name(name) && name != own && entry.is_regular_file() &&
        Descriptor(entry.path(), O_RDONLY).read_at(0, header.size()) == header) {
      fs::remove(entry.path());
    }
  }
}

}  // namespace halp
