// MNIST and Fashion-MNIST, which share their file names and layout.
#include <fmt/format.h>

#include <algorithm>

#include "files.hpp"
#include "halp/emu/error.hpp"
#include "halp/experiments/idx.hpp"
#include "loaders.hpp"
#include "readers/byte_reader.hpp"

namespace halp {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t mnist_classes = 10;
constexpr const char* packaged = "/usr/share/datasets/fashion-mnist";

IdxArray read_with_rank(const fs::path& path, std::size_t rank, const DataOptions& options) {
  IdxArray array = read_idx(path, options.poll);
  if (array.dimensions.size() != rank) {
    throw InputError(fmt::format(
        "data file '{}' is mislabelled: it should hold {}, in {} dimension(s), but has {}",
        path.string(), rank == 3 ? "images" : "labels", rank, array.dimensions.size()));
  }
  return array;
}

struct Split {
  Split(const fs::path& image_path, const fs::path& label_path, const DataOptions& options)
      : images(read_with_rank(image_path, 3, options)),
        labels(read_with_rank(label_path, 1, options)) {
    if (images.dimensions[0] != labels.dimensions[0]) {
      throw InputError(fmt::format("data file '{}' has {} images, but '{}' has {} labels",
                                   image_path.string(), images.dimensions[0], label_path.string(),
                                   labels.dimensions[0]));
    }
    const auto bad = std::find_if(labels.bytes.begin(), labels.bytes.end(),
                                  [](std::uint8_t label) { return label >= mnist_classes; });
    if (bad != labels.bytes.end()) {
      throw InputError(fmt::format("data file '{}' gives example {} the label {}, outside 0 to {}",
                                   label_path.string(), bad - labels.bytes.begin(), *bad,
                                   mnist_classes - 1));
    }
  }

  Shape example() const { return {images.dimensions[1], images.dimensions[2], 1}; }

  Examples examples() const {
    const auto read = [this](std::size_t index, std::span<std::uint8_t> input) {
      std::copy_n(&images.bytes[index * input.size()], input.size(), input.begin());
      return labels.bytes[index];
    };
    return {.count = labels.bytes.size(), .read_bytes = read};
  }

  IdxArray images;
  IdxArray labels;
};

Dataset load_folder(Engine& engine, const DataOptions& options, const fs::path& folder) {
  const std::size_t outputs = outputs_for(mnist_classes, options);
  const auto locate = [&](std::string_view name) {
    return require_data_file(folder, name, options);
  };
  const std::array paths{locate("train-images-idx3-ubyte"), locate("train-labels-idx1-ubyte"),
                         locate("t10k-images-idx3-ubyte"), locate("t10k-labels-idx1-ubyte")};
  const Split train(paths[0], paths[1], options);
  const Split test(paths[2], paths[3], options);
  if (test.example() != train.example()) {
    throw InputError(fmt::format("data file '{}' has images of shape {}, but '{}' has {}",
                                 paths[2].string(), test.example().text(), paths[0].string(),
                                 train.example().text()));
  }
  Dataset data =
      make_dataset(engine, options, train.example(), outputs, train.examples(), test.examples());
  data.source = folder == packaged ? "from Debian's package" : "from the data folder";
  data.folder = folder;
  for (const IdxArray* array : {&train.images, &train.labels, &test.images, &test.labels}) {
    data.checksum = combine_checksums(data.checksum, array->checksum);
  }
  return data;
}

}  // namespace

Dataset load_mnist(Engine& engine, const DataOptions& options) {
  return load_folder(engine, options, options.directory / "mnist");
}

Dataset load_fashion_mnist(Engine& engine, const DataOptions& options) {
  const fs::path own = options.directory / "fashion-mnist";
  std::error_code error;
  const bool use_package = !fs::exists(own, error) && fs::exists(packaged, error);
  return load_folder(engine, options, use_package ? packaged : own);
}

}  // namespace halp
