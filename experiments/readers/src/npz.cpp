// NumPy's npz: a zip archive of .npy files, which libarchive unpacks.
#include <archive_entry.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "halp/emu/error.hpp"
#include "npy.hpp"
#include "readers/file_examples.hpp"
#include "readers/limits.hpp"
#include "readers/text_reader.hpp"

namespace halp {
namespace {

/// The content of each .npy member, by the name of its array.
using Members = std::map<std::string, std::string>;

constexpr std::size_t piece = std::size_t{1} << 16;

/// `claimed` is zero if the archive was written to a stream. `room` is what the limit leaves.
std::string read_member(Unpacker& zip, ByteReader& file, std::size_t claimed, std::size_t room,
                        const FileRequest& request) {
  std::string content;
  std::vector<char> bytes(piece);
  for (std::size_t got = 1; got > 0; content.append(bytes.data(), got)) {
    request.poll();
    got = claimed > room ? 0 : zip.read(bytes.data(), bytes.size());
    const std::size_t size = content.size() + got;
    if (std::max(size, claimed) > room) {
      file.fail(fmt::format("is above the limit of {} bytes, decompressed", most_file_bytes));
    }
    if (size <= content.capacity()) continue;
    // The claim is believed only as far as what has come bears it out.
    const std::size_t next = claimed >= size ? std::min(claimed, 64 * size) : 2 * size;
    file.require_memory(next);
    content.reserve(next);
  }
  return content;
}

Members unpack(ByteReader& file, const FileRequest& request) {
  constexpr std::size_t most_members = 1000;
  Unpacker zip([&file] { return file.read(piece); }, archive_read_support_format_zip_streamable,
               fmt::format("data file '{}' is not a whole npz", file.path().string()));
  Members members;
  std::size_t room = most_file_bytes;
  for (std::size_t count = 0; archive_entry* entry = zip.next(); ++count) {
    if (count == most_members) file.fail(fmt::format("is above the limit of {} arrays", count));
    const char* path = archive_entry_pathname(entry);
    // libarchive gives no name where the locale cannot spell it.
    std::string name = path != nullptr ? normalized(path) : fmt::format("member {}.npy", count + 1);
    const auto claimed = static_cast<std::size_t>(archive_entry_size(entry));
    std::string content = read_member(zip, file, claimed, room, request);
    room -= content.size();
    if (!name.ends_with(".npy")) continue;
    name.resize(name.size() - 4);
    if (!members.emplace(name, std::move(content)).second) {
      file.fail(fmt::format("has two arrays named {}", quote(name)));
    }
  }
  while (!file.read(piece).empty()) continue;  // An outer compression is checked at its end.
  if (members.empty()) {
    file.fail("is a zip archive without NumPy arrays. Unpack it, or save a workbook as CSV");
  }
  return members;
}

/// The names of an array of inputs and of its targets.
struct Names {
  std::string inputs;
  std::string targets;
};

std::vector<std::string> names_of(const Members& members) {
  std::vector<std::string> names;
  names.reserve(members.size());
  for (const auto& member : members) names.push_back(member.first);
  return names;
}

/// The arrays of one file.
class Arrays {
 public:
  Arrays(ByteReader& file, const FileRequest& request)
      : file_(file), request_(request), members_(unpack(file, request)) {}

  /// The usual names for a part, which is "train", "test" or empty. Nothing if no inputs have one.
  std::optional<Names> find(const std::string& part) const {
    Names names{find(part, {"x", "data", "features", "inputs", "images", "arr_0"}),
                part == "test" ? "" : normalized(request_.options.label_column)};
    if (names.inputs.empty()) return std::nullopt;
    if (names.targets.empty()) {
      names.targets = find(part, {"y", "label", "labels", "target", "targets", "arr_1"});
    }
    if (names.targets.empty()) ask(fmt::format("has no labels for {}", quote(names.inputs)));
    return names;
  }

  /// Those of the part, or else those that name no part.
  Names require(const std::string& part) const {
    std::optional<Names> names = find(part);
    if (!names) names = find("");
    if (!names) ask("has no arrays of the usual names, such as X and y");
    return *names;
  }

  /// Returns the shape of one input.
  std::vector<std::size_t> read(const Names& names, FileExamples& examples) {
    const auto inputs = std::make_shared<const NpyArray>(take(names.inputs));
    const NpyArray targets = take(names.targets);
    if (inputs->shape.empty() || (inputs->shape.size() > 4 && !request_.as_given)) {
      fail(names.inputs, fmt::format("has the shape {}, but must be (examples, features) or "
                                     "(examples, height, width, channels)",
                                     inputs->shape_text()));
    }
    const std::size_t count = inputs->shape[0];
    const std::size_t width = (targets.bytes.size() - targets.start) / targets.item_bytes / count;
    const bool several = request_.as_given && width > 1 && targets.shape[0] == count;
    if (!several && targets.shape != std::vector{count} &&
        targets.shape != std::vector<std::size_t>{count, 1}) {
      fail(
          names.targets,
          fmt::format("has the shape {}, but must have one label for each of the {} examples in {}",
                      targets.shape_text(), count, quote(names.inputs)));
    }
    std::vector<std::size_t> example(inputs->shape.begin() + 1, inputs->shape.end());
    if (example.size() % 2 == 0 && !request_.as_given) example.push_back(1);
    const std::size_t features =
        (inputs->bytes.size() - inputs->start) / inputs->item_bytes / count;
    examples.path = file_.path();
    require_within_limits(examples.path, count, features);
    file_.require_memory(count * width * sizeof(double));
    if (several) examples.target.assign(targets.shape.begin() + 1, targets.shape.end());

    examples.targets.reserve(count);
    for (std::size_t row = 0; row < count; ++row) {
      request_.poll();
      for (std::size_t i = 0; i < features; ++i) number(*inputs, names.inputs, row * features + i);
      if (several) {
        examples.targets.push_back(static_cast<double>(row));
        for (std::size_t i = row * width; i < (row + 1) * width; ++i) {
          examples.target_rows.push_back(number(targets, names.targets, i));
        }
      } else if (request_.classes) {
        examples.add_label(trim(targets.text(row)),
                           [&] { return place(targets, names.targets, row); });
      } else {
        examples.targets.push_back(number(targets, names.targets, row));
      }
    }
    examples.read = [inputs](std::size_t row, std::span<double> input) {
      for (std::size_t i = 0; i < input.size(); ++i)
        input[i] = *inputs->number(row * input.size() + i);
    };
    return example;
  }

  /// Such as "; not used: 'x_val', 'y_val'".
  std::string unused_text() const {
    return members_.empty() ? "" : "; not used: " + quote_all(names_of(members_));
  }

 private:
  std::string find(const std::string& part, std::initializer_list<std::string> stems) const {
    std::string found;
    for (const auto& member : members_) {
      const std::string name = lower_case(member.first);
      const auto matches = [&](const std::string& stem) {
        return name == stem + part || name == part + stem ||
               (!part.empty() && (name == fmt::format("{}_{}", stem, part) ||
                                  name == fmt::format("{}_{}", part, stem)));
      };
      if (std::none_of(stems.begin(), stems.end(), matches)) continue;
      if (!found.empty()) ask(fmt::format("has both {} and {}", quote(found), quote(member.first)));
      found = member.first;
    }
    return found;
  }

  NpyArray take(const std::string& name) {
    auto member = members_.extract(name);
    if (!member) ask(fmt::format("has no array {}", quote(name)));
    try {
      return parse_npy(std::move(member.mapped()));
    } catch (const InputError& error) {
      fail(name, error.what());
    }
  }

  /// Such as "X[7, 3]".
  static std::string place(const NpyArray& array, const std::string& name, std::size_t index) {
    std::string text;
    for (auto length = array.shape.rbegin(); length != array.shape.rend(); index /= *length++) {
      text.insert(0, std::to_string(index % *length) + (text.empty() ? "" : ", "));
    }
    return fmt::format("{}[{}]", name, text);
  }

  double number(const NpyArray& array, const std::string& name, std::size_t index) const {
    if (array.is_text()) fail(name, "holds text, where numbers are needed");
    const std::optional<double> value = array.number(index);
    if (value && std::isfinite(*value)) return *value;
    file_.fail(fmt::format("at {}: {} {}", place(array, name, index), array.text(index),
                           value ? "is not a finite number" : "would be rounded in a double"));
  }

  [[noreturn]] void fail(const std::string& name, std::string_view cause) const {
    file_.fail(fmt::format("has an array {} that {}", quote(name), cause));
  }

  [[noreturn]] void ask(std::string_view cause) const {
    file_.fail(fmt::format("{}. Choose with --arrays X,Y among {}", cause, quote_all(all_names_)));
  }

  ByteReader& file_;
  const FileRequest& request_;
  Members members_;  // Those that have not been taken.
  std::vector<std::string> all_names_ = names_of(members_);
};

/// The pairs of --arrays.
std::vector<Names> named_pairs(std::string_view text) {
  const std::vector<std::string> names = split_names(text);
  if (names.size() % 2 != 0 || names.size() > 4) {
    throw InputError(
        fmt::format("--arrays is {}, but must be X,Y or X,Y,X_TEST,Y_TEST", quote(text)));
  }
  std::vector<Names> pairs;
  for (std::size_t i = 0; i < names.size(); i += 2) pairs.push_back({names[i], names[i + 1]});
  return pairs;
}

}  // namespace

FileData read_npz(ByteReader& train, ByteReader* test, const FileRequest& request) {
  FileData data{.format = DataFormat::npz};
  const std::vector<Names> named = named_pairs(request.options.arrays);
  Arrays arrays(train, request);
  const Names names = named.empty() ? arrays.require("train") : named[0];
  data.example = arrays.read(names, data.train);

  std::optional<Arrays> other;
  std::optional<Names> test_names;
  if (test != nullptr) other.emplace(*test, request);
  if (named.size() == 2 || (other && !named.empty())) {
    test_names = named.back();
  } else if (other) {
    test_names = other->require("test");
  } else if (named.empty() && !request.options.test_fraction) {
    test_names = arrays.find("test");
  }
  if (test_names && ((other ? *other : arrays).read(*test_names, data.test) != data.example ||
                     data.test.target != data.train.target)) {
    (other ? *test : train)
        .fail(fmt::format("has examples in {} whose shape is not that of the training examples",
                          quote(test_names->inputs)));
  }
  data.notes.push_back(fmt::format("npz with inputs in {} and labels in {}{}", quote(names.inputs),
                                   quote(names.targets), arrays.unused_text()));
  if (test_names) {
    data.notes.push_back(fmt::format("test inputs in {} and labels in {}{}",
                                     quote(test_names->inputs), quote(test_names->targets),
                                     other ? other->unused_text() : ""));
  }
  return data;
}

}  // namespace halp
