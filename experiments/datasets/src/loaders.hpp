// The loader of each data set, and what they share. They need a DataOptions::poll that is set.
#pragma once

#include <algorithm>
#include <functional>
#include <span>

#include "halp/experiments/dataset.hpp"
#include "readers/file_examples.hpp"
#include "readers/limits.hpp"

namespace halp {

Dataset load_mnist(Engine& engine, const DataOptions& options);
Dataset load_fashion_mnist(Engine& engine, const DataOptions& options);
Dataset load_cifar10(Engine& engine, const DataOptions& options);
Dataset load_conll2000(Engine& engine, const DataOptions& options);
Dataset load_tiny_shakespeare(Engine& engine, const DataOptions& options);
Dataset load_text_file(Engine& engine, const DataOptions& options);
Dataset load_synthetic(Engine& engine, const DataOptions& options);
Dataset load_arrays(Engine& engine, const DataOptions& options);
Dataset load_file(Engine& engine, const DataOptions& options);

/// The class of a target that does not count: PyTorch's `ignore_index`.
constexpr double ignored_class = -100;

/// Examples of one shape, with their targets.
struct Examples {
  std::size_t count;
  /// Writes the input of one example, and returns its target.
  std::function<double(std::size_t index, std::span<double> input)> read;
  Format format = formats::fp32;  ///< Holds all their numbers: fp32 or fp64.
  /// If an example has several targets: their shape, and a table whose row `read` returns.
  Shape target{};
  std::span<const double> target_rows{};
  /// Like `read`, for the nonzeros alone. If it is set, the batches are sparse.
  std::function<double(std::size_t index, Nonzeros& input)> read_sparse{};
  /// For images, in place of `read`: writes the bytes of one, and returns its class.
  std::function<double(std::size_t index, std::span<std::uint8_t> input)> read_bytes{};
  PixelScale scale{};  ///< What those bytes stand for.

  /// Writes the input and the targets of one example.
  void read_all(std::size_t index, std::span<double> input, std::span<double> targets) const {
    targets[0] = read(index, input);
    if (target.size() == 1) return;
    const auto row = target_rows.subspan(static_cast<std::size_t>(targets[0]) * target.size());
    std::copy_n(row.begin(), target.size(), targets.begin());
  }
};

/// Applies the options' limits, shuffle and batch size. The caller sets the source and checksum.
Dataset make_dataset(Engine& engine, const DataOptions& options, const Shape& example,
                     std::size_t outputs, const Examples& train, const Examples& test);

/// The same for the user's numbers, which it checks, standardises if asked and keeps exactly, in
/// doubles if need be. It sets the source, checksum and notes. Classes count from 0.
Dataset load_examples(Engine& engine, const DataOptions& options, const Shape& example,
                      Examples train, Examples test, std::vector<std::string> notes,
                      Preparation preparation);

/// Applies --ignore-columns, and refuses a feature that identifies the rows. `features` says which
/// of a table's columns an input holds, and is empty for other data. Returns the new shape of an
/// input.
Shape choose_features(const DataOptions& options, const Shape& example, Columns columns,
                      std::vector<std::size_t> features, Examples& train, Examples& test,
                      std::vector<std::string>& notes, Preparation& preparation);

/// Gives each feature mean 0 and variance 1 over the training examples in `used`, and returns how.
std::vector<FeatureScale> standardize(const DataOptions& options, std::size_t features,
                                      std::vector<std::size_t> used, Examples& train,
                                      Examples& test);
/// Does the same with scales that were found before.
void rescale(const std::vector<FeatureScale>& scales, Examples& examples);

/// The training or test examples to use, out of `count`, in order.
std::vector<std::size_t> choose_examples(std::size_t count, const DataOptions& options,
                                         bool training);

/// The outputs of a model for data with this many classes.
/// \throws InputError if the options ask for fewer.
std::size_t outputs_for(std::size_t classes, const DataOptions& options);

}  // namespace halp
