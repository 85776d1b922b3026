// The user's own numbers, from the caller's memory or from a file.
#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <cmath>

#include "halp/emu/error.hpp"
#include "halp/nn/sparse.hpp"
#include "loaders.hpp"
#include "readers/byte_reader.hpp"
#include "support/checksum.hpp"

namespace halp {
namespace {

/// What a pass over all the examples finds.
struct Survey {
  bool fits_floats = true;
  std::size_t classes = 2;
  std::pair<double, double> id_range{};
  std::uint32_t checksum = 0;  // Of the numbers as doubles, so the caller's type takes no part.
};

Examples sparse_examples(const ExampleArrays& arrays, std::size_t features, bool stays_sparse) {
  const auto& [inputs, targets, starts, columns] = arrays;
  const std::size_t nonzeros = std::visit([](auto all) { return all.size(); }, inputs);
  if (!indices_fit(starts, columns, targets.size(), features, nonzeros)) {
    throw InputError("the indices of a sparse matrix do not fit its shape, or its targets");
  }
  for (std::size_t row = 0; row < targets.size(); ++row) {
    const auto end = static_cast<std::size_t>(starts[row + 1]);
    for (auto i = static_cast<std::size_t>(starts[row]) + 1; i < end; ++i) {
      if (columns[i] >= columns[i - 1] + 1) continue;
      throw InputError(fmt::format("the columns in row {} of a sparse matrix must rise", row));
    }
  }
  const auto read_sparse = [&arrays](std::size_t row, Nonzeros& input) {
    input.clear();
    const auto end = static_cast<std::size_t>(arrays.row_starts[row + 1]);
    for (auto i = static_cast<std::size_t>(arrays.row_starts[row]); i < end; ++i) {
      input.emplace_back(static_cast<std::size_t>(arrays.columns[i]),
                         std::visit([i](auto all) -> double { return all[i]; }, arrays.inputs));
    }
    return arrays.targets[row];
  };
  const auto read = [read_sparse, listed = Nonzeros()](std::size_t row,
                                                       std::span<double> input) mutable {
    const double target = read_sparse(row, listed);
    std::ranges::fill(input, 0);
    for (const auto& [column, value] : listed) input[column] = value;
    return target;
  };
  Examples examples{targets.size(), read};
  if (stays_sparse) examples.read_sparse = read_sparse;
  return examples;
}

Examples examples_of(const ExampleArrays& arrays, const DataOptions& options,
                     std::string_view which) {
  const ArrayData& data = *options.arrays;
  if (!arrays.row_starts.empty()) {
    return sparse_examples(arrays, data.example.size(), options.sparse.value_or(true));
  }
  const std::size_t numbers = std::visit([](auto inputs) { return inputs.size(); }, arrays.inputs);
  const std::size_t width = data.target.size();
  if (numbers * width != arrays.targets.size() * data.example.size()) {
    throw InputError(fmt::format("the {} data has {} inputs, but {} targets", which,
                                 numbers / data.example.size(), arrays.targets.size() / width));
  }
  const auto read = [&arrays, width](std::size_t index, std::span<double> input) {
    const auto copy = [&](auto inputs) {
      std::copy_n(&inputs[index * input.size()], input.size(), input.begin());
    };
    std::visit(copy, arrays.inputs);
    return width > 1 ? static_cast<double>(index) : arrays.targets[index];
  };
  return {.count = arrays.targets.size() / width,
          .read = read,
          .target = data.target,
          .target_rows = arrays.targets};
}

/// Goes on with a CRC-32 over so many doubles that are zero.
std::uint32_t crc_after_zeros(std::uint32_t crc, std::size_t zeros) {
  if (zeros == 0) return crc;
  // Zeros only shift the register, which is the complement of the CRC.
  const auto bytes = static_cast<z_off_t>(zeros * sizeof(double));
  return ~static_cast<std::uint32_t>(crc32_combine(~crc, 0, bytes));
}

/// Reads an example's nonzeros and then its target into `row`. The checksum is that of a dense row.
void read_listed(const Examples& examples, std::size_t index, std::size_t features,
                 std::vector<double>& row, std::uint32_t& checksum) {
  Nonzeros input;
  const double target = examples.read_sparse(index, input);
  input.emplace_back(features, target);
  checksum = crc_after_zeros(checksum, input[0].first);
  row.resize(input.size());
  for (std::size_t k = 0; k < input.size(); ++k) {
    row[k] = input[k].second;
    const std::size_t gap = k + 1 < input.size() ? input[k + 1].first - input[k].first - 1 : 0;
    checksum = crc_after_zeros(crc_after(checksum, std::span(&row[k], 1)), gap);
  }
}

void survey(const Examples& examples, const Shape& example, const DataOptions& options,
            std::string_view which, Survey& found) {
  std::vector<double> row(example.size() + examples.target.size());
  for (std::size_t i = 0; i < examples.count; ++i) {
    options.poll();
    if (examples.read_sparse) read_listed(examples, i, example.size(), row, found.checksum);
    const std::span input = std::span(row).first(row.size() - examples.target.size());
    const std::span targets = std::span(row).subspan(input.size());
    if (!examples.read_sparse) {
      examples.read_all(i, input, targets);
      found.checksum = crc_after(found.checksum, row);
    }
    for (const double x : row) {
      if (!std::isfinite(x)) {
        throw InputError(
            fmt::format("{} example {} holds {}: drop it, or fill it in", which, i, x));
      }
      found.fits_floats &= static_cast<float>(x) == x;
    }
    if (options.ids) widen_id_range(found.id_range, input);
    if (options.prediction == Prediction::numbers) continue;
    for (const double target : targets) {
      if (options.as_given && target == ignored_class) continue;
      if (target < 0 || target >= most_classes || target != std::floor(target)) {
        throw InputError(
            fmt::format("{} example {} has the target {}, but classes are whole numbers from 0 to "
                        "{}. To predict numbers, use {}",
                        which, i, target, most_classes - 1,
                        options.as_given ? "--loss mse" : "--model linreg"));
      }
      found.classes = std::max(found.classes, static_cast<std::size_t>(target) + 1);
    }
  }
}

}  // namespace

Shape example_shape(std::span<const std::size_t> dims) {
  Shape shape = std::array<Shape, 6>{
      {{}, {1}, {1, 1}, {1, 1, 1}, {1, 1, 1, 1}, {1}}}[std::min<std::size_t>(dims.size(), 5)];
  for (std::size_t i = 0; i < dims.size(); ++i) {
    const std::size_t axis = std::min(i, shape.rank() - 1);
    shape = shape.with(axis, shape[axis] * dims[i]);
  }
  return shape;
}

void widen_id_range(std::pair<double, double>& range, std::span<const double> ids) {
  for (const double id : ids) {
    if (id != std::floor(id) || std::abs(id) > 0x1p24) {
      throw InputError(
          fmt::format("the model takes whole numbers, up to 2^24, but an example holds {}", id));
    }
    range = {std::min(range.first, id), std::max(range.second, id)};
  }
}

Dataset load_arrays(Engine& engine, const DataOptions& options) {
  const ArrayData& arrays = *options.arrays;
  if (arrays.example.size() == 0 || arrays.train.targets.empty()) {
    throw InputError("the training data is empty");
  }
  Examples train = examples_of(arrays.train, options, "training");
  if (options.sparse == true && !train.read_sparse)
    throw InputError("--sparse yes needs a sparse matrix");
  Examples test = examples_of(arrays.test, options, "test");
  std::vector<std::string> notes;
  Preparation preparation;
  const Shape input = choose_features(options, arrays.example, {"the array of inputs"}, {}, train,
                                      test, notes, preparation);
  return load_examples(engine, options, input, std::move(train), std::move(test), std::move(notes),
                       std::move(preparation));
}

Dataset load_examples(Engine& engine, const DataOptions& options, const Shape& example,
                      Examples train, Examples test, std::vector<std::string> notes,
                      Preparation preparation) {
  Survey found;
  if (!options.scales.empty()) {
    if (options.scales.size() != example.size()) {
      throw InputError(fmt::format("the examples have {} features, but the model was trained on {}",
                                   example.size(), options.scales.size()));
    }
    preparation.scales = options.scales;
    for (Examples* part : {&train, &test}) rescale(options.scales, *part);
  } else if (options.file.standardize) {
    // A NaN is named where it stands, before it spreads over its column.
    if (Survey raw; options.arrays) survey(train, example, options, "training", raw);
    const std::vector<std::size_t> used = choose_examples(train.count, options, true);
    preparation.scales = standardize(options, example.size(), used, train, test);
    notes.push_back(fmt::format("standardised over {} training examples", used.size()));
  }
  survey(train, example, options, "training", found);
  survey(test, example, options, "test", found);
  train.format = test.format = found.fits_floats ? formats::fp32 : formats::fp64;
  if (!options.arrays && !train.read_sparse) {
    const std::size_t kept = std::min(train.count, options.train_limit.value_or(train.count)) +
                             std::min(test.count, options.test_limit.value_or(test.count));
    require_free_memory(options.name, kept * example.size() * (found.fits_floats ? 4 : 8));
  }

  const std::size_t outputs =
      options.prediction == Prediction::numbers ? 1 : outputs_for(found.classes, options);
  Dataset data = make_dataset(engine, options, example, outputs, train, test);
  data.source = fmt::format("{}examples of shape {} in {}", train.read_sparse ? "sparse " : "",
                            example.text(), found.fits_floats ? "fp32" : "fp64");
  data.checksum = found.checksum;
  data.id_range = found.id_range;
  data.notes = std::move(notes);
  data.preparation = std::move(preparation);
  return data;
}

}  // namespace halp
