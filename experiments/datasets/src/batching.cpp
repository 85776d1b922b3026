#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "halp/emu/error.hpp"
#include "halp/nn/sparse.hpp"
#include "halp/numerics/permutation.hpp"
#include "loaders.hpp"

namespace halp {
namespace {

std::vector<Batch> make_sparse_batches(Engine& engine, const DataOptions& options,
                                       const Examples& examples,
                                       std::span<const std::size_t> order) {
  std::vector<Batch> batches;
  Nonzeros input;
  const std::size_t size = options.sparse_batch_size.value_or(options.batch_size);
  for (std::size_t first = 0; first < order.size(); first += size) {
    options.poll();
    SparseRows rows;
    std::vector<double> targets;
    for (const std::size_t index : order.subspan(first, std::min(size, order.size() - first))) {
      targets.push_back(examples.read_sparse(index, input));
      for (const auto& [column, value] : input) rows.add(column, value);
      rows.end_row();
    }
    const Shape shape{targets.size(), 1};
    batches.emplace_back(rows.batch(engine)).targets =
        options.prediction == Prediction::classes
            ? engine.from_values(targets, shape, {}, Contents::indices)
            : exact_data(engine, targets, shape);
  }
  return batches;
}

/// Finds the byte of each number. Returns whether all have one.
bool find_bytes(std::span<const double> numbers, const PixelScale& scale, std::uint8_t* bytes) {
  bool all = true;
  for (const double x : numbers) {
    *bytes = static_cast<std::uint8_t>(std::clamp(x * (scale.unit ? 255 : 1) + 0.25, 0.0, 255.0));
    all &= scale(*bytes++, 0) == x && !std::signbit(x);
  }
  return all;
}

/// Reads some examples' inputs into one tensor, and their targets into `labels`.
struct InputLoader {
  Engine& engine;
  const DataOptions& options;
  const Examples& examples;
  std::span<const std::size_t> order;
  Shape shape;
  std::span<double> labels;

  Tensor load() const {
    // A batch is decoded whole, which is quick only while its floats stay in the caches.
    const bool bytes_pay = std::min(options.batch_size, order.size()) * length() <= 1U << 21;
    if (examples.read_bytes) {
      return images(bytes_pay ? engine.pixels(shape) : engine.empty(shape, {}, Contents::data));
    }
    if (options.ids) return numbers(engine.empty(shape, {}, Contents::indices));
    if (bytes_pay && examples.format == formats::fp32 && shape.size() >= 1U << 22) {
      for (const bool unit : {true, false}) {
        if (Tensor inputs = numbers_as_pixels({unit})) return inputs;
      }
    }
    return numbers(engine.empty(shape, {examples.format}, Contents::data));
  }

  std::size_t length() const { return shape.size() / order.size(); }

  /// Calls `visit(first, count)` for a few examples at a time, so that the whole set is never held
  /// twice. Returns false as soon as that does.
  bool in_pieces(const std::function<bool(std::size_t, std::size_t)>& visit) const {
    const std::size_t piece = std::clamp<std::size_t>((1U << 18) / length(), 1, 64);
    for (std::size_t first = 0; first < order.size(); first += piece) {
      options.poll();
      if (!visit(first, std::min(piece, order.size() - first))) return false;
    }
    return true;
  }

  void read(std::size_t first, std::size_t count, std::vector<double>& values) const {
    const std::size_t width = examples.target.size();
    values.resize(count * length());
    for (std::size_t i = 0; i < count; ++i) {
      examples.read_all(order[first + i], std::span(values).subspan(i * length(), length()),
                        labels.subspan((first + i) * width, width));
    }
  }

  Tensor numbers(Tensor inputs) const {
    std::vector<double> values;
    in_pieces([&](std::size_t first, std::size_t count) {
      read(first, count, values);
      engine.backend().upload(values, 0, inputs.slice(first, count));
      return true;
    });
    return inputs;
  }

  Tensor images(Tensor inputs) const {
    std::vector<std::uint8_t> bytes;
    in_pieces([&](std::size_t first, std::size_t count) {
      bytes.resize(count * length());
      for (std::size_t i = 0; i < count; ++i) {
        labels[first + i] =
            examples.read_bytes(order[first + i], std::span(bytes).subspan(i * length(), length()));
      }
      engine.backend().upload_pixels(bytes, examples.scale, inputs.slice(first, count));
      return true;
    });
    return inputs;
  }

  /// The user's numbers as the bytes that they once were, or no tensor if one was not.
  Tensor numbers_as_pixels(const PixelScale& scale) const {
    Tensor inputs;
    std::vector<double> values;
    std::vector<std::uint8_t> bytes;
    const bool all = in_pieces([&](std::size_t first, std::size_t count) {
      read(first, count, values);
      bytes.resize(values.size());
      if (!find_bytes(values, scale, bytes.data())) return false;
      if (!inputs) inputs = engine.pixels(shape);
      engine.backend().upload_pixels(bytes, scale, inputs.slice(first, count));
      return inputs.storage().compact;
    });
    return all ? inputs : Tensor();
  }
};

std::vector<Batch> make_batches(Engine& engine, const DataOptions& options, const Shape& example,
                                const Examples& examples, std::span<const std::size_t> order) {
  if (order.empty()) return {};
  if (examples.read_sparse) return make_sparse_batches(engine, options, examples, order);
  const Shape shape = example.rank() == 3 ? Shape{order.size(), example[0], example[1], example[2]}
                                          : Shape{order.size(), example.size()};
  // Each class has a row of its own, and an example's numbers share one.
  const bool classes = options.prediction == Prediction::classes;
  const std::size_t width = examples.target.size();
  const std::size_t rows = classes ? width : 1;
  const Tensor targets =
      classes ? engine.empty({order.size() * width, 1}, {}, Contents::indices)
              : engine.empty({order.size(), width}, {examples.format}, Contents::data);
  std::vector<double> labels(order.size() * width);
  const Tensor inputs = InputLoader{engine, options, examples, order, shape, labels}.load();
  if (classes) std::ranges::replace(labels, ignored_class, -1);
  engine.backend().upload(labels, 0, targets);

  std::vector<Batch> batches;
  for (std::size_t first = 0; first < order.size(); first += options.batch_size) {
    const std::size_t count = std::min(options.batch_size, order.size() - first);
    const auto own = std::span(labels).subspan(first * width, count * width);
    const std::size_t counted = count * rows - (classes ? std::ranges::count(own, -1) : 0);
    if (counted == 0) {
      throw InputError("every target of a batch is -100, so it has no loss. Drop such examples");
    }
    batches.push_back({inputs.slice(first, count), targets.slice(first * rows, count * rows),
                       static_cast<double>(counted)});
  }
  return batches;
}

}  // namespace

std::vector<std::size_t> choose_examples(std::size_t count, const DataOptions& options,
                                         bool training) {
  const std::size_t used =
      std::min(count, (training ? options.train_limit : options.test_limit).value_or(count));
  // The user's examples may be sorted, so there a limit takes a random sample.
  const bool sample =
      used < count && options.edition > 1 && (options.arrays || is_data_file(options.name));
  if (options.shuffle_seed && (training || sample)) {
    const RandomStream random(*options.shuffle_seed);
    auto order = random_permutation(sample ? count : used, training ? random : random.fork(2));
    order.resize(used);
    return order;
  }
  std::vector<std::size_t> order(used);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

std::size_t outputs_for(std::size_t classes, const DataOptions& options) {
  if (options.classes.value_or(classes) < classes) {
    throw InputError(fmt::format("--n-classes is {}, but {} has {} classes", *options.classes,
                                 options.name, classes));
  }
  return options.classes.value_or(classes);
}

Dataset make_dataset(Engine& engine, const DataOptions& options, const Shape& example,
                     std::size_t outputs, const Examples& train, const Examples& test) {
  const auto train_order = choose_examples(train.count, options, true);
  const auto test_order = choose_examples(test.count, options, false);
  return {.train = make_batches(engine, options, example, train, train_order),
          .test = make_batches(engine, options, example, test, test_order),
          .train_size = train_order.size(),
          .test_size = test_order.size(),
          .example = example,
          .outputs = outputs,
          .target = train.target};
}

}  // namespace halp
