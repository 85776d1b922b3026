// The operators that sum, or otherwise combine, along axes.
#include <algorithm>
#include <limits>
#include <numeric>

#include "call.hpp"
#include "support/text.hpp"

namespace halp::onnx {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// f of the rows that lie along these axes. If it gives one number for each, they become 1.
Node by_rows(const Node& x, const Dims& axes, Node (*f)(const Node&)) {
  if (axes.size() == 1)
    return move_axis(f(move_axis(x, axes[0], x.rank() - 1)), x.rank() - 1, axes[0]);
  Dims order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](std::size_t i) { return std::ranges::count(axes, i) > 0; });
  order.insert(order.end(), axes.begin(), axes.end());
  Dims dims = x.dims();
  std::size_t length = 1;
  for (const std::size_t axis : axes) length *= std::exchange(dims[axis], 1);
  return reshape(f(reshape(permute(x, order), {graph::size_of(dims), length})), dims);
}

using Reducer = Node (*)(const Node& x, const Dims& axes);

/// `empty` is the result where there is nothing to reduce.
Node reduce(Call& c, double empty, Reducer f) {
  const Node& x = c[0];
  const Integers named = c.list("axes", 1).value_or(Integers());
  const bool all = !c.flag("noop_with_empty_axes") && named.empty();
  const bool keeps = c.flag("keepdims", true);
  std::set<std::size_t> chosen;
  for (const std::int64_t axis : named) chosen.insert(position(axis, x.rank()));
  Dims axes;
  Dims dims;
  for (std::size_t i = 0; i < x.rank(); ++i) {
    const bool reduced = all || chosen.contains(i);
    if (reduced) axes.push_back(i);
    if (keeps || !reduced) dims.push_back(reduced ? 1 : x.dims()[i]);
  }
  if (x.size() > 0) return reshape(f(x, axes), dims);
  return c.filled(dims, c.type == Type::boolean ? static_cast<double>(empty > 0) : empty);
}

Node greatest(const Node& x, const Dims& axes) {
  return by_rows(x, axes, [](const Node& rows) { return max_over(rows, rows.rank() - 1); });
}

// By halves, so that n factors take log n operations.
Node row_product(const Node& rows) {
  const std::size_t last = rows.rank() - 1;
  const std::size_t half = rows.dims()[last] / 2;
  if (half == 0) return rows;
  const Node y = row_product(slice(rows, last, 0, half) * slice(rows, last, half, half));
  return rows.dims()[last] % 2 == 0 ? y : y * slice(rows, last, 2 * half, 1);
}

// At 0 the root has no slope. PyTorch takes 0 as the norm's, so that normalize() survives a zero.
Node euclidean_norm(const Node& x, const Dims& axes) {
  const Node squares = sum(x * x, axes);
  const Node zero = squares <= 0;
  return select(zero, 0, sqrt(select(zero, 1, squares)));
}

Outputs reduce_mean(Call& c) {
  if (!is_real(c.type)) refuse("the mean of integers is not supported");
  return reduce(c, std::numeric_limits<double>::quiet_NaN(), graph::mean);
}

// Before opset 13, a row took in all the axes from the named one on.
Node softmax_like(Call& c, Node (*f)(const Node&)) {
  const Node& x = c[0];
  const std::size_t axis = c.axis(c.opset < 13 ? 1 : -1);
  if (c.opset >= 13 || axis + 1 == x.rank()) return by_rows(x, {axis}, f);
  return reshape(f(reshape(x, {span_of(x.dims(), 0, axis), span_of(x.dims(), axis)})), x.dims());
}

// Near certainty x - log Σe^x cancels, and log(1 - the others' probabilities) does not.
Node log_softmax(const Node& x) {
  const Node y = x - log_sum_exp(x);
  const Node certain = y > -0x1p-10;
  return select(certain, log1p(-select(certain, row_sum(select(certain, 0, exp(y))), 0)), y);
}

// A product with a triangle of ones.
Outputs cumulative_sum(Call& c) {
  const Node& x = c[0];
  const std::size_t axis = position(integer_of(c.known_number(1)), x.rank());
  const bool exclusive = c.flag("exclusive");
  const bool reverse = c.flag("reverse");
  const std::size_t n = x.dims()[axis];
  const Node triangle = c.tabulate({n, n}, [&](std::size_t i) {
    return (i / n == i % n ? !exclusive : (i / n > i % n) == reverse) ? 1 : 0;
  });
  return move_axis(matmul(move_axis(x, axis, x.rank() - 1), triangle), x.rank() - 1, axis);
}

// alpha·A·B + beta·C
Outputs gemm(Call& c) {
  const auto times = [&](const char* name, const Node& x) {
    return c.number(name, 1) == 1 ? x : c.number(name) * x;
  };
  const auto factor = [&](const char* name, const Node& x) {
    return c.flag(name) ? transpose(x) : x;
  };
  c.attribute("beta");
  const Node y = times("alpha", matmul(factor("transA", c[0]), factor("transB", c[1])));
  return c.has(2) ? y + times("beta", c[2]) : y;
}

/// A factor of an Einsum, with a letter for each axis.
struct Labelled {
  Node x;
  std::string letters;

  bool has(char letter) const { return letters.find(letter) != std::string::npos; }
  std::size_t size(char letter) const { return x.dims()[letters.find(letter)]; }

  /// Summed over all other letters, with an axis for each group of letters.
  Node arranged(const std::vector<std::string>& groups) const {
    Dims order;
    Dims dims;
    for (const std::string& group : groups) {
      dims.push_back(1);
      for (const char letter : group) {
        if (!has(letter)) refuse("no input has the axis {}", shown({&letter, 1}));
        order.push_back(letters.find(letter));
        dims.back() *= size(letter);
      }
    }
    Dims rest;
    for (std::size_t i = 0; i < letters.size(); ++i) {
      if (std::ranges::count(order, i) == 0) rest.push_back(i);
    }
    order.insert(order.end(), rest.begin(), rest.end());
    return reshape(permute(sum(x, rest), order), dims);
  }
};

/// The product of two factors, summed over the letters that are not `kept`.
Labelled contract(const Labelled& a, const Labelled& b, const std::string& kept) {
  const auto is_kept = [&](char letter) { return kept.find(letter) != std::string::npos; };
  std::string stack, rows, inner, columns;
  for (const char letter : a.letters) {
    if (b.has(letter) && a.size(letter) != b.size(letter)) refuse("an axis has two sizes");
    if (b.has(letter)) (is_kept(letter) ? stack : inner) += letter;
    if (!b.has(letter) && is_kept(letter)) rows += letter;
  }
  for (const char letter : b.letters) {
    if (!a.has(letter) && is_kept(letter)) columns += letter;
  }
  const std::string letters = stack + rows + columns;
  Dims dims;
  for (const char letter : letters) dims.push_back((a.has(letter) ? a : b).size(letter));
  const Node y = matmul(a.arranged({stack, rows, inner}), b.arranged({stack, inner, columns}));
  return {reshape(y, dims), letters};
}

Outputs einsum(Call& c) {
  std::string equation = c.text("equation", "");
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  std::vector<std::string> terms = split(equation.substr(0, arrow), ',');
  if (terms.size() != c.size()) refuse("the equation does not fit the inputs");
  // The axes of an ellipsis get the last of these as their letters.
  const std::string spare = "0123456789!#$%&*";
  const auto spell = [&](std::string& term, std::size_t rank) {
    const std::size_t at = term.find("...");
    if (at == std::string::npos || rank + 3 < term.size()) return std::size_t{0};
    const std::size_t count = rank + 3 - term.size();
    term.replace(at, 3, spare.substr(spare.size() - std::min(count, spare.size())));
    return count;
  };
  std::size_t hidden = 0;
  std::string all;
  for (std::size_t i = 0; i < terms.size(); ++i) {
    hidden = std::max(hidden, spell(terms[i], c[i].rank()));
    if (terms[i].size() != c[i].rank()) refuse("the equation does not fit input {}", i + 1);
    if (std::set(terms[i].begin(), terms[i].end()).size() != terms[i].size()) {
      refuse("a diagonal is not supported");
    }
    all += terms[i];
  }
  std::string result = arrow == std::string::npos ? "..." : equation.substr(arrow + 2);
  for (char letter = 'A'; arrow == std::string::npos && letter <= 'z'; ++letter) {
    if (std::ranges::count(all, letter) == 1) result += letter;
  }
  spell(result, result.size() + hidden - 3);

  Labelled y{c[0], terms[0]};
  for (std::size_t i = 1, used = terms[0].size(); i < terms.size(); ++i) {
    y = contract(y, {c[i], terms[i]}, result + all.substr(used += terms[i].size()));
  }
  std::vector<std::string> axes;
  for (const char letter : result) axes.emplace_back(1, letter);
  return y.arranged(axes);
}

}  // namespace

// clang-format off
Operators reduction_operators() {
  using O = Outputs;
  using X = const Node&;
  using Axes = const Dims&;
  return {
      {"MatMul", [](Call& c) -> O { return matmul(c[0], c[1]); }, 0},
      {"Gemm", gemm, 0},
      {"Einsum", einsum, 0},
      {"CumSum", cumulative_sum},
      {"Softmax", [](Call& c) -> O { return softmax_like(c, graph::softmax); }},
      {"LogSoftmax", [](Call& c) -> O { return softmax_like(c, log_softmax); }},
      {"ReduceMean", reduce_mean},
      {"ReduceSum", [](Call& c) -> O { return reduce(c, 0, [](X x, Axes axes) { return sum(x, axes); }); }},
      {"ReduceSumSquare", [](Call& c) -> O { return reduce(c, 0, [](X x, Axes axes) { return sum(x * x, axes); }); }},
      {"ReduceL1", [](Call& c) -> O { return reduce(c, 0, [](X x, Axes axes) { return sum(abs(x), axes); }); }},
      {"ReduceL2", [](Call& c) -> O { return reduce(c, 0, euclidean_norm); }},
      {"ReduceProd", [](Call& c) -> O { return reduce(c, 1, [](X x, Axes axes) { return by_rows(x, axes, row_product); }); }},
      {"ReduceMax", [](Call& c) -> O { return reduce(c, -infinity, greatest); }},
      {"ReduceMin", [](Call& c) -> O { return reduce(c, infinity, [](X x, Axes axes) { return -greatest(-x, axes); }); }},
      {"ReduceLogSumExp", [](Call& c) -> O {
        return reduce(c, -infinity, [](X x, Axes axes) { return by_rows(x, axes, graph::log_sum_exp); });
      }},
  };
}
// clang-format on

}  // namespace halp::onnx
