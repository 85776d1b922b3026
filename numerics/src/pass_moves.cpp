// The primitives of a Pass that move elements. All but the maximum are linear, so the delta goes
// through the same operation as the value.
#include <fmt/format.h>

#include "halp/emu/error.hpp"
#include "halp/numerics/pass.hpp"

namespace halp {
namespace {

const Program& difference() {
  return Program::once([](auto a, auto b) { return a - b; });
}

}  // namespace

template <class Operation>
Value Pass::linear(const Value& x, const Shape& shape, const Operation& operation) {
  Value result = make(shape, x.moves_);
  if (x.tensor_) result.tensor_ = settle(operation(widen(x.tensor_))).reshaped(shape);
  return result;
}

Tensor Pass::settle(const Tensor& tensor) {
  if (tensor.contents() == Contents::values && tensor.precision() == precision()) return tensor;
  return store_sum(tensor.shape(), {&tensor, 1});
}

Tensor Pass::indices(const Value& value) const {
  if (!value.given_ || value.given_.contents() != Contents::indices) {
    throw InputError(fmt::format("{} takes indices, such as word ids, as its input", owner_));
  }
  return value.given_;
}

Value Pass::slice(const Value& x, std::size_t first, std::size_t count) {
  return linear(x, x.shape_.with(0, count), [&](const Tensor& t) { return t.slice(first, count); });
}

Value Pass::swap_axes(const Value& x) {
  return linear(x, {x.shape_[1], x.shape_[0], x.shape_[2]},
                [this](const Tensor& t) { return engine_.swap_axes(t); });
}

Value Pass::gather(const Value& table, const Value& rows) {
  const Tensor ids = indices(rows);
  return linear(table, {ids.size(), table.shape_.columns()},
                [&](const Tensor& t) { return engine_.gather(t, ids); });
}

Value Pass::rearrange(const Value& x, const Value& rows) {
  if (x.given_ && x.given_.contents() == Contents::indices) {
    return input(engine_.gather(x.given_.reshaped(x.shape_), indices(rows)));
  }
  Value result = gather(x, rows);
  if (!x.given_ || kind_ == Kind::plain) return result;
  result.working_ = x.working_;
  result.given_ = engine_.gather(center(x), indices(rows));
  if (result.given_.contents() == Contents::accumulator) {  // It has left its blocks.
    result.given_ =
        engine_.convert(result.given_, x.working_, {owner_, "centre's copy", site().random});
  }
  return result;
}

Value Pass::scatter_add(const Value& x, const Value& rows, std::size_t table_rows) {
  const Tensor ids = indices(rows);
  return linear(x, {table_rows, x.shape_.columns()},
                [&](const Tensor& t) { return engine_.scatter_add(t, ids, table_rows); });
}

Value Pass::concatenate(std::span<const Value> parts, const Shape& shape, std::size_t rows) {
  const bool moves = std::any_of(parts.begin(), parts.end(), std::mem_fn(&Value::moves));
  Value result = make(shape, moves);
  if (kind_ == Kind::delta && !moves) return result;
  parts_.clear();
  for (const Value& part : parts) {
    parts_.push_back(part.tensor_ ? settle(part.tensor_) : engine_.zeros(part.shape_, precision()));
  }
  result.tensor_ = settle(engine_.concatenate(parts_, rows)).reshaped(shape);
  parts_.clear();
  return result;
}

Tensor Pass::share(const Tensor& tensor, std::size_t window) {
  const Program& divide = Program::once([](auto x, auto count) { return x / count; });
  Tensor result = storage_for(tensor.shape());
  engine_.map(divide, {tensor, static_cast<double>(window * window)}, {result}, site());
  return result;
}

Value Pass::average_pool(const Value& x, std::size_t window) {
  return linear(x, pooled_shape(x.shape_, window),
                [&](const Tensor& t) { return share(engine_.sum_pool(t, window), window); });
}

Value Pass::average_unpool(const Value& dy, const Shape& images, std::size_t window) {
  return linear(dy, images, [&](const Tensor& t) {
    return engine_.unpool(share(t, window), {}, images, window);
  });
}

// δmax = max(gap + δ), where gap = x - max x at the centre. The gaps are what is cached, as copies
// of x itself would tie wherever they differ by less than an ulp. The subtracting rule does use x.
Pass::Maxima Pass::max_pool(const Value& x, std::size_t window) {
  const Program& sum = Program::once([](auto a, auto b) { return a + b; });
  const Shape shape = pooled_shape(x.shape_, window);
  Maxima result{make(shape, x.moves_), make(shape, x.moves_)};
  const bool stable = policy_.delta_rule == DeltaRule::stable;
  const Value basis = stable ? make(x.shape_, x.moves_) : x;

  if (kind_ != Kind::delta) {
    const auto [values, places] = engine_.max_pool(x.tensor_, window);
    result.values.tensor_ = settle(values);
    result.places.tensor_ = places;
    if (kind_ == Kind::plain || !x.moves_) return result;
    if (stable) {
      const Tensor gaps = engine_.compact(x.shape_, working_);
      const Tensor maxima = engine_.unpool(values, {}, x.shape_, window);
      engine_.map(difference(), {x.tensor_, maxima}, {gaps}, site());
      recorded(basis) = gaps;
    }
    record_center(basis);
    // The places come from the copy, so that they do not change when δ = 0.
    const Tensor chosen = engine_.max_pool(center(basis), window).places;
    const bool small = center(basis).storage().compact && window * window <= 128;
    recorded(result.places) = small ? engine_.compact_indices(chosen) : chosen;
    return result;
  }
  if (!x.moves_) return result;

  const Tensor before = center(basis);
  Tensor moved;
  if (stable) {
    const bool wide = before.precision().wide() || before.precision().format.mantissa_bits > 15;
    moved = engine_.empty(x.shape_, {wide ? formats::fp64 : formats::fp32}, Contents::accumulator);
    engine_.map(sum, {before, x.tensor_}, {moved}, site());
  } else {
    moved = current(x);
  }
  const auto [values, places] = engine_.max_pool(moved, window);
  result.places.tensor_ = places;
  if (stable) {
    result.values.tensor_ = settle(values);
  } else {
    result.values.tensor_ = storage_for(shape);
    engine_.map(difference(), {values, engine_.max_pool(before, window).values},
                {result.values.tensor_}, site());
  }
  return result;
}

// δdx = δg at the new place; and where the place has changed, g leaves the old for the new.
Value Pass::max_unpool(const Value& dy, const Value& places, const Shape& images,
                       std::size_t window) {
  const Program& split = Program::once([](auto g, auto delta, auto before, auto now) {
    const Expr leaving = select(equal(before, now), 0, g);
    return std::array{delta + leaving, leaving};
  });
  Value result = make(images, dy.moves_ || places.moves_);
  if (places.moves_) record_center(dy);
  if (kind_ != Kind::delta || !places.moves_) {
    if (!places.moves_ && dy.moves_) record_center(places);
    if (!dy.tensor_) return result;
    const Tensor at = kind_ == Kind::delta ? center(places) : places.tensor_;
    result.tensor_ = settle(engine_.unpool(dy.tensor_, at, images, window));
    return result;
  }

  const Tensor before = center(places);
  Tensor leaving = center(dy);
  Tensor arriving;
  if (policy_.delta_rule == DeltaRule::stable) {
    const Tensor g = std::exchange(leaving, storage_for(dy.shape_));
    arriving = storage_for(dy.shape_);
    engine_.map(split, {g, dy.moves_ ? Operand(dy.tensor_) : Operand(), before, places.tensor_},
                {arriving, leaving}, site());
  } else {
    arriving = current(dy);
  }
  result.tensor_ = storage_for(images);
  engine_.map(difference(),
              {engine_.unpool(arriving, places.tensor_, images, window),
               engine_.unpool(leaving, before, images, window)},
              {result.tensor_}, site());
  return result;
}

}  // namespace halp
