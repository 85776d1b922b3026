// The readers of data files, and the names of formats.
#include <algorithm>
#include <cmath>
#include <utility>

#include "halp/emu/error.hpp"
#include "halp/emu/names.hpp"
#include "halp/experiments/conll.hpp"
#include "halp/experiments/idx.hpp"
#include "halp/experiments/safetensors.hpp"
#include "npy.hpp"
#include "readers/characters.hpp"
#include "readers/cifar_batch.hpp"
#include "readers/file_examples.hpp"
#include "target.hpp"

namespace halp::fuzz {
namespace {

void read_examples(const FileRequest& request) {
  FileData data = read_data_files(request);
  const std::size_t classes = request.classes ? number_classes(data, request, 5).size() : 0;
  std::size_t features = 1;
  for (const std::size_t length : data.example) features *= length;
  require(features > 0 && !data.train.targets.empty(), "there are examples");
  std::vector<double> input(features);
  for (const FileExamples* file : {&data.train, &data.test}) {
    // A few bytes of LIBSVM can stand for a million zeros in each row.
    for (std::size_t row = 0; row < file->targets.size(); row += 1 + features / 1000) {
      file->read(row, input);
      require(std::all_of(input.begin(), input.end(), [](double x) { return std::isfinite(x); }),
              "inputs are finite");
      const double target = file->targets[row];
      require(request.classes ? target >= 0 && target < static_cast<double>(classes)
                              : std::isfinite(target),
              "targets are classes or finite numbers");
    }
  }
}

/// Reads with no flags, and with some that the length picks. What follows "\n=\n" is a test file.
void read_both_ways(std::string_view bytes, std::optional<DataFormat> format) {
  const std::size_t cut = bytes.find("\n=\n");
  FileRequest request{as_file(bytes.substr(0, cut))};
  DataFileOptions& options = request.options;
  if (cut != std::string_view::npos) options.test_data = as_file(bytes.substr(cut + 3), 1);
  FileRequest plain = request;

  std::uint64_t bits = bytes.size() * 0x9e3779b97f4a7c15 >> 8;
  const auto pick = [&bits](unsigned choices) {
    return std::exchange(bits, bits / choices) % choices;
  };
  options.format = format;
  request.classes = pick(2) == 0;
  options.text_labels = pick(3) == 0;
  if (pick(3) == 0) options.delimiter = static_cast<Delimiter>(pick(5));
  if (pick(3) == 0) options.decimal = static_cast<DecimalMark>(pick(2));
  if (pick(3) == 0) options.header = static_cast<Header>(pick(2));
  if (pick(4) == 0) options.skip_lines = pick(3);
  if (pick(3) == 0) options.label_column = std::array{"1", "-2", "a", "last"}.at(pick(4));
  if (pick(4) == 0) options.ignore_columns = std::array{"1", "2-3", "b,-1"}.at(pick(3));
  if (pick(4) == 0) options.index_base = pick(2);
  if (pick(8) == 0) options.encoding = "latin1";
  if (pick(8) == 0) options.arrays = std::array{"X,y", "y,X", "X,y,x_test,y_test"}.at(pick(3));
  try {
    read_examples(request);
  } catch (const InputError&) {
    read_examples(plain);
    return;
  }
  read_examples(plain);
}

const Target csv{"csv", [](std::string_view bytes) { read_both_ways(bytes, DataFormat::csv); }};
const Target libsvm{"libsvm",
                    [](std::string_view bytes) { read_both_ways(bytes, DataFormat::libsvm); }};
const Target npz{"npz", [](std::string_view bytes) { read_both_ways(bytes, DataFormat::npz); }};

// On its own too, since a zip's checksums stop most changes to an array.
const Target npy{"npy", [](std::string_view bytes) {
                   const NpyArray array = parse_npy(std::string(bytes));
                   const std::size_t count = (bytes.size() - array.start) / array.item_bytes;
                   std::vector<bool> seen(count);
                   for (std::size_t i = 0; i < count; ++i) {
                     require(!seen.at(array.place(i)), "each element has its own place");
                     seen[array.place(i)] = true;
                     require(!array.text(i).empty() || array.is_text(), "a number has digits");
                     if (!array.is_text()) array.number(i);
                   }
                 }};

const Target idx{"idx", [](std::string_view bytes) {
                   const IdxArray array = read_idx(as_file(bytes));
                   std::size_t size = 1;
                   for (const std::size_t dimension : array.dimensions) size *= dimension;
                   require(size == array.bytes.size(), "the dimensions fit the bytes");
                 }};

const Target cifar10{"cifar10", [](std::string_view bytes) {
                       std::uint32_t checksum = 0;
                       cifar::read_batch(as_file(bytes), checksum, [](const auto& record) {
                         require(record.size() == cifar::record_bytes && record[0] < cifar::classes,
                                 "a record is whole");
                       });
                     }};

const Target conll{"conll", [](std::string_view bytes) {
                     for (const Sentence& sentence : read_conll(as_file(bytes)).sentences) {
                       require(!sentence.empty() && sentence.back().tag < universal_tags.size(),
                               "a sentence has tagged words");
                     }
                   }};

const Target text{
    "text", [](std::string_view bytes) {
      const std::u32string read = read_characters(as_file(bytes), "");
      require(read.empty() || read.back() == U'\n', "the last line is ended");
      require(
          std::ranges::all_of(read, [](char32_t c) { return c > 0 && c < 0x110000 && c != U'\r'; }),
          "characters are code points, and lines end alike");
    }};

const Target safetensors{
    "safetensors", [](std::string_view bytes) {
      SafetensorsFile file(as_file(bytes));
      std::map<std::string, HostArray> arrays;
      for (const auto& [name, entry] : file.tensors())
        arrays[name] = {entry.dims, file.values(name)};
      SafetensorsFile copy(as_file(to_safetensors(arrays, file.metadata()), 1));
      const auto same = [](double a, double b) {
        return a == b || (std::isnan(a) && std::isnan(b));
      };
      for (const auto& [name, array] : arrays) {
        require(std::ranges::equal(copy.values(name), array.values, same), "a copy reads back");
      }
    }};

const Target format{"format", [](std::string_view bytes) {
                      const Format parsed = parse_format(bytes);
                      require(parsed.valid(), "a format that is read is valid");
                      try {
                        require(parse_format(format_spec(parsed)) == parsed, "its spec reads back");
                      } catch (const InputError&) {
                        require(false, "its spec is accepted");
                      }
                    }};

}  // namespace
}  // namespace halp::fuzz
