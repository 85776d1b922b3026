#include "traced_graph.hpp"

#include <fmt/format.h>

#include <variant>

#include "halp/nn/sparse.hpp"

namespace halp {
namespace {

using namespace graph;  // NOLINT(google-build-using-namespace): this file is a table of its names.

using Unary = Node (*)(const Node&);
using Binary = Node (*)(const Node&, const Node&);
using WithDims = Node (*)(const Node&, const Dims&);

const std::map<std::string_view, std::variant<Unary, Binary, WithDims>>& functions() {
  static const std::map<std::string_view, std::variant<Unary, Binary, WithDims>> table{
      {"add", Binary(graph::operator+)},
      {"subtract", Binary(graph::operator-)},
      {"multiply", Binary(graph::operator*)},
      {"divide", Binary(graph::operator/)},
      {"less", Binary(graph::operator<)},
      {"less_equal", Binary(graph::operator<=)},
      {"equal", Binary(graph::equal)},
      {"maximum", Binary(graph::max)},
      {"minimum", Binary(graph::min)},
      {"matmul", Binary(graph::matmul)},
      {"embedding", Binary(embedding)},
      {"negative", Unary(graph::operator-)},
      {"absolute", Unary(graph::abs)},
      {"exp", Unary(graph::exp)},
      {"expm1", Unary(graph::expm1)},
      {"log", Unary(graph::log)},
      {"log1p", Unary(graph::log1p)},
      {"tanh", Unary(graph::tanh)},
      {"erf", Unary(graph::erf)},
      {"erfc", Unary(graph::erfc)},
      {"expit", Unary(graph::sigmoid)},
      {"softplus", Unary(softplus)},
      {"softmax", Unary(graph::softmax)},
      {"logsumexp", Unary(graph::log_sum_exp)},
      {"stored", Unary(stored)},
      {"reshape", WithDims(reshape)},
      {"transpose", WithDims(permute)},
      {"sum", [](const Node& x, const Dims& axes) { return sum(x, axes); }},
      {"max", [](const Node& x, const Dims& axis) { return max_over(x, axis.at(0)); }},
      {"take", [](const Node& x, const Dims& axis_and_indices) {
         const std::size_t axis = axis_and_indices.at(0);
         return take(x, axis, {axis_and_indices.begin() + 1, axis_and_indices.end()});
       }}};
  return table;
}

class Builder {
 public:
  Builder(const TracedFunction& function, std::size_t rows, const Dims& sizes)
      : function_(function), rows_(rows) {
    std::size_t next = 0;
    for (const TracedArray& array : function.arrays) {
      Dims dims = array.dims;
      if (array.per_example) dims.at(0) = rows;
      const std::size_t size = sizes.at(next);
      next += array.row_starts.empty() ? 1 : 3;
      if (array.row_starts.empty()) {
        arrays_.emplace_back(graph_.input(dims, array.exact ? Input::indices : Input::examples));
        continue;
      }
      arrays_.emplace_back(
          Sparse<Node>{graph_.input({size, 1}), graph_.input({size}, Input::indices),
                       graph_.input({size}, Input::indices), dims.at(0), dims.at(1)});
    }
    graph_.enter(std::string(loss_layer));
    // Every parameter gets a gradient, even one that the function does not read.
    for (std::size_t i = 0; i < function.parameters.size(); ++i) parameter(i);
  }

  Executable build() {
    for (const TracedOperation& operation : function_.operations) nodes_.push_back(add(operation));
    // As a constant, 1 / count would be rounded to a double even in the audit's 50 digits.
    return Executable(total(nodes_.at(nodes_.size() - 1) / graph_.input({}, Input::indices)));
  }

 private:
  Node parameter(std::size_t index) {
    const Parameter& parameter = function_.parameters.at(index);
    return graph_.weight({{index}, parameter.name, dims_of(parameter.shape)});
  }

  Node add(const TracedOperation& operation) {
    const auto& [name, operands, numbers] = operation;
    std::vector<Node> x;
    x.reserve(operands.size());
    for (const std::size_t operand : operands) x.push_back(nodes_.at(operand));
    if (name == "number") return graph_.constant({}, {numbers.at(0)});
    if (name == "power") return pow(x.at(0), numbers.at(0));
    if (name == "where") return select(x.at(0), x.at(1), x.at(2));
    Dims dims;
    for (const double number : numbers) {
      if (!(number >= -1 && number < 0x1p40)) throw std::out_of_range("a dimension");
      dims.push_back(number < 0 ? rows_ : static_cast<std::size_t>(number));
    }
    if (name == "parameter") return parameter(dims.at(0));
    if (name == "array") return std::get<Node>(arrays_.at(dims.at(0)));
    if (name == "sparse_matmul")
      return matmul(std::get<Sparse<Node>>(arrays_.at(dims.at(0))), x.at(0));
    if (name == "concatenate") return concatenate(x, dims.at(0));
    const auto& function = functions().at(name);
    if (const auto* f = std::get_if<Unary>(&function)) return (*f)(x.at(0));
    if (const auto* f = std::get_if<Binary>(&function)) return (*f)(x.at(0), x.at(1));
    return std::get<WithDims>(function)(x.at(0), dims);
  }

  const TracedFunction& function_;
  std::size_t rows_;
  Graph graph_;
  std::vector<std::variant<Node, Sparse<Node>>> arrays_;
  std::vector<Node> nodes_;
};

}  // namespace

graph::Executable build_traced_graph(const TracedFunction& function, std::size_t rows,
                                     const graph::Dims& sizes) try {
  return Builder(function, rows, sizes).build();
} catch (const std::out_of_range& error) {
  throw InputError(fmt::format("the traced function is not well formed: {}", error.what()));
} catch (const std::bad_variant_access&) {
  throw InputError("the traced function takes a sparse array for a dense one, or the reverse");
}

}  // namespace halp
