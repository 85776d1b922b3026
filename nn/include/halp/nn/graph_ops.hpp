/// \file
/// The operations of a Graph. Where NumPy or PyTorch has the name, the meaning is theirs.
#pragma once

#include "halp/nn/graph.hpp"

namespace halp::graph {

/// \name Element-wise functions
/// Operands broadcast as in NumPy. A comparison gives 1 or 0, and has no gradient.
///@{
/// With its usual meaning.
Node operator+(const Node& a, const Node& b);
Node operator-(const Node& a, const Node& b);
Node operator*(const Node& a, const Node& b);
Node operator/(const Node& a, const Node& b);
Node operator-(const Node& x);
Node operator<(const Node& a, const Node& b);
Node operator<=(const Node& a, const Node& b);
Node operator>(const Node& a, const Node& b);
Node operator>=(const Node& a, const Node& b);
Node equal(const Node& a, const Node& b);
Node abs(const Node& x);
Node sqrt(const Node& x);
Node exp(const Node& x);
Node expm1(const Node& x);
Node log(const Node& x);
Node log1p(const Node& x);
Node tanh(const Node& x);
Node erf(const Node& x);
Node erfc(const Node& x);
Node sigmoid(const Node& x);
Node softplus(const Node& x);
Node relu(const Node& x);
Node silu(const Node& x);
Node gelu(const Node& x);
/// GPT-2's approximation of gelu().
Node gelu_tanh(const Node& x);
/// The greater of the two. Where they tie, each gets half of the gradient.
Node max(const Node& a, const Node& b);
/// The lesser, likewise.
Node min(const Node& a, const Node& b);
/// `a` where the condition is not 0, else `b`.
Node select(const Node& condition, const Node& a, const Node& b);
/// x to a fixed power. Unless that is whole, x must not be negative.
Node pow(const Node& x, double exponent);
/// x, repeated to fill `dims`.
Node broadcast_to(const Node& x, const Dims& dims);
///@}

/// The dimensions to which both broadcast. \throws InputError if there are none.
Dims broadcast_dims(const Dims& a, const Dims& b);
/// x, stored and so rounded, where it would have been fused with its users.
Node stored(const Node& x);
/// x, but no gradient passes back through it.
Node detach(const Node& x);

/// \name Functions of rows
/// A row lies along the last axis. These fuse with the element-wise functions around them.
///@{
/// The softmax of each row. To mask it, first add -infinity, or select() that. For a bit-centred
/// solver the mask must not depend on a weight.
Node softmax(const Node& x);
/// The logarithm of each row's sum of e^x. The last dimension becomes 1.
Node log_sum_exp(const Node& x);
/// The sum of each row. The last dimension becomes 1.
Node row_sum(const Node& x);
/// (x - mean) / √(variance + epsilon) in each row, before any weight and bias.
Node layer_norm(const Node& x, double epsilon);
/// x / √(mean of x² + epsilon) in each row, before any weight.
Node rms_norm(const Node& x, double epsilon);
///@}

/// \name Reductions
///@{
/// The sums over some axes, whose dimensions become 1.
Node sum(const Node& x, Dims axes);
/// The means, likewise.
Node mean(const Node& x, const Dims& axes);
/// The greatest along an axis, whose dimension becomes 1. The first of a tie gets the gradient.
Node max_over(const Node& x, std::size_t axis);
/// The sum of all elements, in fp64: a loss, which may be a graph's output but not an operand.
Node total(const Node& x);
///@}

/// \name Data movement
/// A tensor is moved in rows, as long as its layout allows, and may have at most 2^24 of them.
///@{
/// The same elements with other dimensions.
Node reshape(const Node& x, const Dims& dims);
/// Axis i of the result is axis `axes[i]` of x. Permutations that cancel, as those between
/// convolutions do, cost nothing; nor does transposing a factor of a product.
Node permute(const Node& x, const Dims& axes);
/// The last two axes swapped.
Node transpose(const Node& x);
/// `count` entries along an axis.
Node slice(const Node& x, std::size_t axis, std::size_t first, std::size_t count);
/// The entries along an axis that `indices` name.
Node take(const Node& x, std::size_t axis, const std::vector<std::size_t>& indices);
/// The parts, joined along an axis.
Node concatenate(std::vector<Node> parts, std::size_t axis);
/// For each id, that entry of the table's first axis. The ids are a constant, or an
/// Input::indices, which may have been reshaped, permuted or sliced.
Node embedding(const Node& table, const Node& ids);
///@}

/// The matrix product over the last two axes. The others broadcast. A weight that is added to the
/// rows of a product, in the same layer, is added before the product is rounded.
Node matmul(const Node& a, const Node& b);

/// How a window slides along one axis of an image.
struct Window {
  std::size_t size = 1;      ///< Its taps.
  std::size_t stride = 1;    ///< The pixels from one window to the next.
  std::size_t before = 0;    ///< The padding at the start,
  std::size_t after = 0;     ///< and at the end.
  std::size_t dilation = 1;  ///< The pixels from one tap to the next.
  bool ceil = false;         ///< Whether the last window may overhang the padding.

  /// Windows are equal when all their fields are.
  bool operator==(const Window&) const = default;
};

/// \name Images
/// An image has its channels last: [count, any number of sides, channels]. Each side has a Window.
///@{
/// The cross-correlation with weights [taps of each side, channels / groups, outputs], plus a bias.
Node convolve(const Node& x, const Node& weights, const std::vector<Window>& windows,
              std::size_t groups = 1, const Node& bias = {});
/// The greatest of each window. Windows may overlap, and padding is never the greatest.
Node max_pool(const Node& x, const std::vector<Window>& windows);
/// The mean of each window, in which the padding may count as zeros.
Node average_pool(const Node& x, const std::vector<Window>& windows, bool counts_padding);
///@}

/// The buffers of a batch norm.
struct RunningStatistics {
  Weight mean;        ///< One for each channel.
  Weight variance;    ///< Unbiased, as PyTorch's is.
  double rate = 0.1;  ///< How far each step moves them to its batch's.
};

/// (x - mean) / √(variance + epsilon) for each channel, the last axis, before any weight and bias.
/// Training takes the batch's statistics, and moves the running ones; evaluation takes those.
/// Without running statistics, both take the batch's.
Node batch_norm(const Node& x, double epsilon, const std::optional<RunningStatistics>& running);
/// In training, zeroes each element with this probability, and divides the rest by 1 - probability.
Node dropout(const Node& x, double probability);

}  // namespace halp::graph
