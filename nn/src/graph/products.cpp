// Matrix products. Pass has their delta: δ(a·b) = δa·b + a′·δb.
#include "graph/operation.hpp"

namespace halp::graph {
namespace {

/// A transposed factor is read as it lies. Returns whether it is one, and then undoes that.
bool untranspose(Node& x) {
  if (!x->is_transposed()) return false;
  x = transpose(x);
  return true;
}

/// The product of two matrices, or of two stacks with the same leading dimensions.
Node product(Node a, Node b, Transposes turn, const Node& bias = {}) {
  turn = {turn.a != untranspose(a), turn.b != untranspose(b)};
  const std::size_t row = a.rank() - 2;  // The axis of the rows; the next is the columns'.
  Dims dims = a.dims();
  dims[row] = a.dims()[row + (turn.a ? 1 : 0)];
  dims[row + 1] = b.dims()[row + (turn.b ? 0 : 1)];
  const auto stack = [row](const Node& x) {
    return Shape{size_of(x.dims(), 0, row), x.dims()[row], x.dims()[row + 1]};
  };
  return a.graph().add(
      {.dims = dims,
       .operands = bias ? Nodes{a, b, bias} : Nodes{a, b},
       .run =
           [=, left = stack(a), right = stack(b)](Pass& pass, Values x) {
             if (row > 0) return pass.matmul_batch(x[0].reshaped(left), x[1].reshaped(right), turn);
             return pass.matmul(x[0], x[1], turn, x.size() > 2 ? x[2] : Value());
           },
       // da = dy·bᵀ, db = aᵀ·dy
       .derivative =
           [=](const Node&, const Node& dy, Gradients& d) {
             d.add(b, turn.b ? product(dy, a, {true, turn.a}) : product(a, dy, {!turn.a, false}));
             if (bias) d.add(bias, dy);
             d.add(a, turn.a ? product(b, dy, {turn.b, true}) : product(dy, b, {false, !turn.b}));
           },
       .product = row == 0 && !bias ? std::optional(turn) : std::nullopt});
}

Node unshaped(const Node& x) {
  return x->kind == Operation::Kind::reshape && !x->only_stores() ? x->operands[0] : x;
}

}  // namespace

Node matmul(const Node& a, const Node& b) {
  if (a.rank() == 0 || b.rank() == 0 ||
      a.dims().back() != b.dims()[b.rank() > 1 ? b.rank() - 2 : 0]) {
    refuse("cannot multiply {} by {}", text_of(a.dims()), text_of(b.dims()));
  }
  const std::size_t k = a.dims().back();
  const Dims left = aligned(a.dims(), 2);
  const Dims right = b.rank() > 1 ? b.dims() : Dims{k, 1};
  const Dims count =
      broadcast_dims({left.begin(), left.end() - 2}, {right.begin(), right.end() - 2});
  Dims dims = count;
  if (a.rank() > 1) dims.push_back(left[left.size() - 2]);
  if (b.rank() > 1) dims.push_back(right.back());

  if (a.size() == 0 || b.size() == 0) return filled(a.graph(), dims, 0);
  if (b.size() == k * right.back()) {
    return reshape(product(reshape(a, {a.size() / k, k}), reshape(b, {k, right.back()}), {}), dims);
  }
  const auto stack = [&count](const Node& x, const Dims& own) {
    Dims full = count;
    full.insert(full.end(), own.end() - 2, own.end());
    return expanded(reshape(x, own), full);
  };
  return reshape(product(stack(a, left), stack(b, right), {}), dims);
}

Node biased_product(const Node& a, const Node& b) {
  if (a.is_constant() || b.is_constant() || b.rank() == 0 || b.rank() > a.rank()) return {};
  const Node y = unshaped(a);
  if (!y->product || y->layer != a.graph().layer() || y->role != Role::activation) return {};
  const std::size_t n = y.dims().back();
  const bool is_row = b.size() == n && b.dims().back() == n && a.dims().back() == n;
  if (!is_row || b->role != Role::weight) return {};
  return reshape(product(y->operands[0], y->operands[1], *y->product, reshape(b, {n})), a.dims());
}

}  // namespace halp::graph
