#include "halp/solvers/traced_objective.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "halp/nn/sparse.hpp"
#include "halp/numerics/permutation.hpp"
#include "traced_graph.hpp"

namespace halp {
namespace {

using Rows = std::span<const std::size_t>;

/// A batch's numbers stay in the second-level cache between its forward and its backward pass.
constexpr std::size_t batch_numbers = std::size_t{1} << 17;
/// A product's sum over a batch is one chain, whose rounding error grows with its length.
constexpr std::size_t most_batch_rows = 8192;

void require_consistent(const TracedArray& array, std::size_t examples) {
  const auto& [dims, values, per_example, exact, starts, columns] = array;
  const double size = std::accumulate(dims.begin(), dims.end(), 1.0, [](double x, std::size_t n) {
    return x * static_cast<double>(n);  // Whole numbers could wrap around.
  });
  bool sound = !dims.empty() && size > 0 && (!per_example || dims[0] == examples);
  if (sound && starts.empty()) {
    sound = static_cast<double>(values.size()) == size;
  } else if (sound) {
    sound = dims.size() == 2 && indices_fit(starts, columns, dims[0], dims[1], values.size());
  }
  if (!sound) throw InputError("an array of the traced function does not fit its dimensions");
}

std::size_t count_batches(const TracedFunction& function) {
  std::size_t numbers = 0;
  for (const TracedArray& array : function.arrays) {
    numbers += array.per_example ? array.values.size() + 1 : 0;
  }
  if (numbers == 0) return 1;
  std::size_t weights = 0;
  for (const Parameter& parameter : function.parameters) weights += parameter.shape.size();
  // Each batch makes a whole gradient, which must cost far less than its examples do.
  const std::size_t wanted = std::max(numbers / batch_numbers, function.examples / most_batch_rows);
  return std::clamp<std::size_t>(std::min(wanted, numbers / (32 * weights + 1)), 1,
                                 function.examples);
}

std::vector<std::size_t> in_order(std::size_t count) {
  std::vector<std::size_t> all(count);
  std::iota(all.begin(), all.end(), 0);
  return all;
}

/// Some rows of an array, as the inputs of a batch.
Batch upload(Engine& engine, const TracedArray& array, Rows rows) {
  if (!array.row_starts.empty()) {
    SparseRows sparse;
    for (const std::size_t row : rows) {
      const auto end = static_cast<std::size_t>(array.row_starts[row + 1]);
      for (auto i = static_cast<std::size_t>(array.row_starts[row]); i < end; ++i) {
        sparse.add(static_cast<std::size_t>(array.columns[i]), array.values[i]);
      }
      sparse.end_row();
    }
    return sparse.batch(engine);
  }
  const std::size_t width = array.values.size() / array.dims[0];
  std::vector<double> numbers;
  numbers.reserve(rows.size() * width);
  for (const std::size_t row : rows) {
    const auto part = array.values.subspan(row * width, width);
    numbers.insert(numbers.end(), part.begin(), part.end());
  }
  const Shape shape{rows.size(), width};
  return {array.exact ? engine.from_values(numbers, shape, {}, Contents::indices)
                      : exact_data(engine, numbers, shape)};
}

/// A batch's tensors in the order of the graph's inputs.
std::vector<Tensor> inputs_of(const Batch& batch) {
  std::vector<Tensor> all;
  if (batch.inputs) all.push_back(batch.inputs);
  if (batch.sparse) all.insert(all.end(), {batch.sparse->rows, batch.sparse->columns});
  all.insert(all.end(), batch.extras.begin(), batch.extras.end());
  return all;
}

graph::Dims sizes_of(const Batch& batch) {
  graph::Dims sizes;
  for (const Tensor& tensor : inputs_of(batch)) sizes.push_back(tensor.size());
  sizes.push_back(static_cast<std::size_t>(batch.count));
  return sizes;
}

}  // namespace

TracedObjective::TracedObjective(Engine& engine, const TracedFunction& function)
    : parameters_(function.parameters), linear_(function.linear ? std::optional(0) : std::nullopt) {
  const DefaultFloatEnvironment environment;
  if (function.examples == 0) throw InputError("the traced function has no examples");
  for (const Parameter& parameter : parameters_) {
    if (parameter.initial.empty() || parameter.initial.size() != parameter.shape.size()) {
      throw InputError("a parameter of the traced function does not fit its shape");
    }
  }
  std::vector<Batch> whole;  // The arrays that all batches share.
  for (const TracedArray& array : function.arrays) {
    require_consistent(array, function.examples);
    whole.push_back(array.per_example ? Batch() : upload(engine, array, in_order(array.dims[0])));
  }
  // Tables are often sorted by class, and a sample of batches must stand for them all.
  std::vector<std::size_t> order = random_permutation(function.examples, RandomStream());
  const std::size_t count = count_batches(function);
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t first = i * order.size() / count;
    const auto rows = std::span(order).subspan(first, (i + 1) * order.size() / count - first);
    std::ranges::sort(rows);
    Batch& batch = batches_.emplace_back();
    for (std::size_t k = 0; k < whole.size(); ++k) {
      const TracedArray& array = function.arrays[k];
      const Batch part = array.per_example ? upload(engine, array, rows) : whole[k];
      if (k == 0) {
        batch = part;
      } else {
        std::ranges::copy(inputs_of(part), std::back_inserter(batch.extras));
      }
    }
    batch.count = static_cast<double>(rows.size());
    const Format format = rows.size() > most_sparse_side ? formats::fp64 : formats::fp32;
    batch.extras.push_back(engine.from_values({&batch.count, 1}, {}, {format}, Contents::indices));
    const graph::Dims sizes = sizes_of(batch);
    if (!graphs_.contains(sizes)) {
      graphs_.emplace(sizes, build_traced_graph(function, rows.size(), sizes));
    }
  }
}

PendingScore TracedObjective::evaluate(Pass& pass, const Batch& batch, PendingScalars& pending,
                                       Wanted wanted) const {
  graph::Executable& executable = graphs_.at(sizes_of(batch));
  pass.set_differentiates(wanted.gradients);
  std::vector<Value> inputs;
  for (const Tensor& tensor : inputs_of(batch)) inputs.push_back(pass.input(tensor));
  const Value loss = executable.forward(pass, inputs);
  if (wanted.gradients) executable.backward(pass);
  return {pass.post(loss, pending)};
}

}  // namespace halp
