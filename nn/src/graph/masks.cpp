// Keeps the mask of a softmax out of stored tensors.
//
// Models mask scores by adding "minus infinity", from -10,000 down. Stored with a scale, that would
// flush the scores to zero. So the operations between a mask and its softmax are made again in the
// softmax's own layer, after any moves, where they fuse with it.
#include <algorithm>
#include <cmath>

#include "graph/operation.hpp"

namespace halp::graph {
namespace {

using Kind = Operation::Kind;
/// Moves that are yet to be made, or null for none.
using Moves = std::function<Node(const Node&)>;

/// More operations than any model has between a mask and its softmax.
constexpr int most_remade = 8;

Node moved_like(const Node& move, const Node& x) {
  if (move->kind == Kind::reshape) return reshape(x, move.dims());
  if (move->is_permutation()) return permute(x, move->axes);
  return x.graph().add({.kind = Kind::move,
                        .dims = move.dims(),
                        .operands = {x},
                        .run = move->run,
                        .derivative = move->derivative});
}

/// moves(x), which has these dimensions if there are any moves.
Node remade(const Node& x, const Moves& moves, const Dims& dims, int depth) {
  if (x->number) return x.size() == 1 || moves ? Node(*x->number) : x;
  if (!x->masked || x.is_constant() || depth == most_remade) return moves ? moves(x) : x;
  if (x->kind != Kind::function) {
    const auto more = [&](const Node& y) {
      return moves ? moves(moved_like(x, y)) : moved_like(x, y);
    };
    return remade(x->operands[0], more, moves ? dims : x.dims(), depth + 1);
  }
  const Moves each = !moves ? Moves() : [&](const Node& y) { return moves(expanded(y, x.dims())); };
  Nodes operands = x->operands;
  for (Node& operand : operands) operand = remade(operand, each, dims, depth + 1);
  return apply(*x->function, operands, moves ? dims : x.dims());
}

}  // namespace

bool holds_mask(const Operation& operation) {
  if (operation.kind == Kind::constant) {
    return std::ranges::any_of(*operation.numbers, [](double x) { return std::abs(x) >= 1e4; });
  }
  const bool passes_on =
      operation.kind == Kind::move || operation.kind == Kind::reshape ||
      (operation.kind == Kind::function && operation.function->kind == Function::Kind::linear);
  return passes_on &&
         std::ranges::any_of(operation.operands, [](const Node& x) { return x->masked; });
}

Node with_mask_unstored(const Node& x) {
  return x->masked && !x.is_constant() ? remade(x, {}, {}, 0) : x;
}

}  // namespace halp::graph
