// The Engine's operations that move elements.
#include <fmt/format.h>

#include "halp/emu/error.hpp"
#include "halp/emu/float_environment.hpp"
#include "halp/numerics/engine.hpp"

namespace halp {
namespace {

/// Where sums of a tensor's elements are kept until they are rounded.
Precision accumulator_for(const Tensor& tensor) {
  return {tensor.precision().wide() ? formats::fp64 : formats::fp32};
}

void require_indices(const Tensor& indices, std::size_t size) {
  if (!indices || indices.contents() != Contents::indices || indices.precision() != Precision{} ||
      indices.size() != size) {
    throw InputError(
        fmt::format("expected {} indices, in an fp32 tensor of Contents::indices, but "
                    "got a tensor of shape {}",
                    size, indices.shape().text()));
  }
}

MovePlan pool_plan(Move kind, const Shape& images, std::size_t window) {
  return {kind, images[0], images[1], images[2], images[3], window};
}

}  // namespace

Shape pooled_shape(const Shape& images, std::size_t window) {
  return Convolution{images, images.columns(), window, window}.result();
}

Tensor Engine::move(const MovePlan& plan, const Tensor& from, const Shape& shape,
                    const Tensor& indices) {
  const DefaultFloatEnvironment environment;
  if (from.contents() != Contents::accumulator) check(from, {"a movement's", "source"});
  const bool adds = plan.kind == Move::sum_pool || plan.kind == Move::scatter_add;
  // Elements that have moved need not be in the blocks that they were rounded in.
  Tensor to = adds || from.precision().format.blocks
                  ? empty(shape, accumulator_for(from), Contents::accumulator)
                  : empty(shape, from.precision(), from.contents());
  backend_->move({plan, from, to, indices});
  return to;
}

Engine::Maxima Engine::max_pool(const Tensor& images, std::size_t window) {
  const Shape shape = pooled_shape(images.shape(), window);
  const Tensor places = empty(shape, {}, Contents::indices);
  return {move(pool_plan(Move::max_pool, images.shape(), window), images, shape, places), places};
}

Tensor Engine::sum_pool(const Tensor& images, std::size_t window) {
  const Shape shape = pooled_shape(images.shape(), window);
  return move(pool_plan(Move::sum_pool, images.shape(), window), images, shape, {});
}

Tensor Engine::unpool(const Tensor& pooled, const Tensor& places, const Shape& images,
                      std::size_t window) {
  if (pooled.shape() != pooled_shape(images, window)) {
    throw InputError(fmt::format("windows of {} do not take {} to {}", window, images.text(),
                                 pooled.shape().text()));
  }
  if (places) require_indices(places, pooled.size());
  return move(pool_plan(places ? Move::unpool : Move::spread, images, window), pooled, images,
              places);
}

Tensor Engine::gather(const Tensor& table, const Tensor& indices) {
  require_indices(indices, indices.size());
  const std::size_t length = table.shape().columns();
  return move({Move::gather, indices.size(), 1, 1, length, 1}, table, {indices.size(), length},
              indices);
}

Tensor Engine::scatter_add(const Tensor& rows, const Tensor& indices, std::size_t table_rows) {
  require_indices(indices, rows.shape().rows());
  const std::size_t length = rows.shape().columns();
  return move({Move::scatter_add, 1, indices.size(), table_rows, length, 1}, rows,
              {table_rows, length}, indices);
}

Tensor Engine::swap_axes(const Tensor& tensor) {
  const Shape& shape = tensor.shape();
  if (shape.rank() != 3) {
    throw InputError(fmt::format("swap_axes takes three dimensions, not {}", shape.text()));
  }
  return move({Move::swap_axes, shape[0], shape[1], 1, shape[2], 1}, tensor,
              {shape[1], shape[0], shape[2]}, {});
}

Tensor Engine::concatenate(std::span<const Tensor> parts, std::size_t rows) {
  const DefaultFloatEnvironment environment;
  if (parts.empty() || rows == 0) throw InputError("there is nothing to concatenate");
  std::size_t size = 0;
  bool exact = parts[0].precision().scaling == Scaling::none && !parts[0].precision().format.blocks;
  for (const Tensor& part : parts) {
    if (part.size() % rows != 0 || part.precision().wide() != parts[0].precision().wide()) {
      throw InputError(fmt::format("cannot concatenate {} with {} in {} rows, or in one carrier",
                                   part.shape().text(), parts[0].shape().text(), rows));
    }
    if (part.contents() != Contents::accumulator) check(part, {"a concatenation's", "part"});
    exact =
        exact && part.precision() == parts[0].precision() && part.contents() == parts[0].contents();
    size += part.size();
  }
  const Shape shape{rows, size / rows};
  Tensor to = exact ? empty(shape, parts[0].precision(), parts[0].contents())
                    : empty(shape, accumulator_for(parts[0]), Contents::accumulator);
  backend_->concatenate({parts, rows, to});
  return to;
}

}  // namespace halp
