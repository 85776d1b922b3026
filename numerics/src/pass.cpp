#include "halp/numerics/pass.hpp"

#include <fmt/format.h>

#include "halp/emu/error.hpp"

namespace halp {
namespace {

/// The sum of the first `count` of three inputs.
const Program& sum_program(std::size_t count) {
  const auto& programs = made_once([] {
    return std::array{
        Program::trace([](const Expr& a) { return a; }),
        Program::trace([](const Expr& a, const Expr& b) { return a + b; }),
        Program::trace([](const Expr& a, const Expr& b, const Expr& c) { return a + b + c; })};
  });
  return programs.at(count - 1);
}

/// From this size on, bytes save as much time in memory traffic as their coding takes.
constexpr std::size_t large = std::size_t{1} << 20;

}  // namespace

Value Value::reshaped(const Shape& shape) const {
  if (shape.size() != shape_.size()) {
    throw InputError(fmt::format("cannot reshape {} to {}", shape_.text(), shape.text()));
  }
  Value result = *this;
  result.shape_ = shape;
  if (tensor_) result.tensor_ = tensor_.reshaped(shape);
  return result;
}

void Pass::begin(Kind kind, const PrecisionPolicy& policy, const PassState& state,
                 RandomStream random, CenterRecord* record) {
  if (kind != Kind::plain &&
      (record == nullptr || state.parameter_centers.size() != state.parameters.size() ||
       state.buffer_centers.size() != state.buffers.size())) {
    throw InputError("a centre or delta pass needs a record and a centre for each tensor");
  }
  if (kind != Kind::plain && state.loss_scale != nullptr) {
    throw InputError("a centre or delta pass takes no loss scale: scale its tensors instead");
  }
  kind_ = kind;
  awaits_scale_ = state.loss_scale != nullptr;
  policy_ = policy;
  state_ = state;
  widths_ = {};
  random_ = random;
  record_ = record;
  values_made_ = stores_made_ = masks_made_ = 0;
  differentiates_ = true;
  memos_.clear();
  if (kind == Kind::center) record->clear();
  gradients_.assign(state.parameters.size(), {});
  enter("parameter", Role::weight);
  parameters_.clear();
  for (std::size_t i = 0; i < state.parameters.size(); ++i) {
    Value& value = parameters_.emplace_back(make(state.parameters[i].shape(), true));
    value.tensor_ = state.parameters[i];
    if (kind != Kind::plain) value.given_ = state.parameter_centers[i];
    if (value.given_ && !policy.layers.empty()) value.working_ = value.given_.precision();
  }
  buffers_.clear();
  for (std::size_t i = 0; i < state.buffers.size(); ++i) {
    Value& value = buffers_.emplace_back(make(state.buffers[i].shape(), false));
    if (kind != Kind::delta) value.tensor_ = state.buffers[i];
    if (kind != Kind::plain) value.given_ = state.buffer_centers[i];
  }
  enter("model", Role::activation);
}

void Pass::enter(std::string_view owner, Role role) {
  owner_ = owner;
  role_ = role;
  working_ = policy_.at(owner, role);
}

Value Pass::make(const Shape& shape, bool moves) {
  Value value;
  value.shape_ = shape;
  value.id_ = values_made_++;
  value.working_ = working_;
  value.moves_ = moves;
  return value;
}

Tensor Pass::storage_for(const Shape& shape, Reduction reduction) {
  if (reduction == Reduction::total || reduction == Reduction::total_squares) {
    return engine_.measurement();
  }
  if (awaits_scale_ && role_ == Role::gradient) {
    return engine_.empty(shape, {policy_.center}, Contents::accumulator);
  }
  return shape.size() >= large ? engine_.compact(shape, precision())
                               : engine_.empty(shape, precision());
}

Precision Pass::precision() const {
  return kind_ == Kind::center ? Precision{policy_.center} : working_;
}

Tensor Pass::store_sum(const Shape& shape, std::span<const Tensor> terms) {
  std::array<Operand, 3> operands;
  std::copy(terms.begin(), terms.end(), operands.begin());
  Tensor sum = storage_for(shape);
  engine_.map(sum_program(terms.size()), shape, {operands.data(), terms.size()}, {&sum, 1},
              working_, site());
  return sum;
}

Site Pass::site() {
  return {owner_, role_names.name(role_), random_.fork(stores_made_++),
          state_.gradients_may_overflow && role_ == Role::gradient && !awaits_scale_};
}

Pass::Memo& Pass::memo(const Value& value) {
  if (memos_.size() <= value.id_) memos_.resize(value.id_ + 1);
  return memos_[value.id_];
}

Tensor& Pass::recorded(const Value& value) {
  if (record_->size() <= value.id_) record_->resize(value.id_ + 1);
  return (*record_)[value.id_];
}

void Pass::record_center(const Value& value) {
  if (kind_ != Kind::center || value.given_ || recorded(value)) return;
  const Contents contents = value.tensor_.contents();
  recorded(value) = contents == Contents::measurement || contents == Contents::indices
                        ? value.tensor_
                        : engine_.convert_compact(value.tensor_, value.working_,
                                                  {owner_, "centre's copy", site().random});
}

Tensor Pass::center(const Value& value) {
  if (!value.given_) {
    if (value.id_ >= record_->size() || !(*record_)[value.id_]) {
      throw std::logic_error("a delta pass made other calls than the centre pass before it");
    }
    return (*record_)[value.id_].reshaped(value.shape_);
  }
  if (!value.is_input_ || value.given_.contents() == Contents::indices) {
    return value.given_.reshaped(value.shape_);
  }
  // Rounding examples anew reads no more memory than fetching a cached copy would.
  Tensor& rounded = memo(value).center;
  if (!rounded) {
    const RandomStream random = site().random;
    // Examples that come with a scale were rounded beforehand.
    const bool ready =
        value.given_.precision() == value.working_ && value.working_.scaling != Scaling::none;
    rounded = ready ? value.given_ : round_input(value.given_, value.working_, random);
  }
  return rounded.reshaped(value.shape_);
}

Value Pass::input(const Tensor& data) {
  Value value = make(data.shape(), false);
  value.given_ = data;
  value.is_input_ = true;
  value.working_ = policy_.at(input_layer, Role::activation);
  if (kind_ == Kind::delta) return value;
  const Precision precision = kind_ == Kind::center ? Precision{policy_.center} : value.working_;
  const bool as_it_is = data.contents() == Contents::indices || data.precision() == precision;
  // In fp64 the examples stay in the floats that hold them exactly, which halves the traffic.
  const bool exact = precision == Precision{formats::fp64};
  value.tensor_ = as_it_is || exact ? data : round_input(data, precision, site().random);
  return value;
}

// Integer kernels read the bytes of fixed point as they lie.
Tensor Pass::round_input(const Tensor& data, const Precision& precision, RandomStream random) {
  const Site store{"input", "data", random};
  return data.size() >= large || precision.format.is_integer()
             ? engine_.convert_compact(data, precision, store)
             : engine_.convert(data, precision, store);
}

Value Pass::rounded_parameter(Slot slot) {
  Value value = parameter(slot);
  if (value.tensor_ && value.tensor_.contents() == Contents::master) {
    value.tensor_ = settle(value.tensor_);
  }
  return value;
}

Value Pass::random_mask(const Shape& shape, double keep) {
  const Program& program = Program::once([](const Expr& share) { return uniform() < share; });
  const Tensor mask = engine_.empty(shape, {}, Contents::indices);
  const Operand share = keep;
  engine_.map(program, shape, {&share, 1}, {&mask, 1}, {},
              {owner_, "mask", state_.masks.fork(masks_made_++)});
  return input(mask);
}

// Sums of examples that input() has left in floats would be taken in floats.
Tensor Pass::widen(const Tensor& tensor) {
  if (tensor.contents() != Contents::data || !precision().wide()) return tensor;
  return engine_.convert(tensor, precision(), {"input", "data"});
}

Tensor Pass::current(const Value& value) {
  record_center(value);
  if (kind_ != Kind::delta) return value.tensor_;
  Tensor centre = center(value);
  if (!value.moves_) return centre;
  if (!memo(value).current) {
    const Tensor sum = value.shape_.size() >= large ? engine_.compact(value.shape_, value.working_)
                                                    : engine_.empty(value.shape_, value.working_);
    engine_.map(sum_program(2), {centre, value.tensor_}, {sum},
                {owner_, "centre plus delta", site().random});
    memo(value).current = sum;
  }
  return memo(value).current.reshaped(value.shape_);
}

void Pass::forget(const Value& value) {
  if (value.id_ < memos_.size()) memos_[value.id_] = {};
}

double Pass::read(const Value& total) {
  PendingScalars pending(engine_.backend());
  return pending.read(post(total, pending));
}

PendingScalars::Entry Pass::post(const Value& total, PendingScalars& pending) {
  record_center(total);
  const std::size_t first = pending.size();
  if (kind_ == Kind::delta) pending.post(center(total));
  if (kind_ != Kind::delta || total.moves_) pending.post(total.tensor_);
  return pending.since(first);
}

Value Pass::constant(const Shape& shape, const std::function<Tensor()>& compute) {
  Value result = make(shape, false);
  if (kind_ != Kind::delta) result.tensor_ = settle(compute().reshaped(shape));
  return result;
}

// In a delta pass r = r_center + δr, and δr takes the whole of the change.
void Pass::track(Slot buffer, const Value& statistic, double rate, double gain) {
  const Program& program =
      Program::once([](auto r, auto r_center, auto x, auto x_center, auto step, auto factor) {
        return r + step * ((factor * x_center - r_center) + (factor * x - r));
      });
  record_center(statistic);
  if (state_.purpose != Purpose::step) return;
  const Tensor& r = state_.buffers[buffer.index];
  const Site store{owner_, "running statistic", site().random};
  if (kind_ != Kind::delta) {
    return engine_.map(program, {r, 0.0, statistic.tensor_, 0.0, rate, gain}, {r}, store);
  }
  const Operand change = statistic.moves_ ? Operand(statistic.tensor_) : Operand();
  engine_.map(program, {r, center(parameter(buffer)), change, center(statistic), rate, gain}, {r},
              store);
}

Value Pass::scale_gradient(const Value& gradient) {
  const Program& multiply = Program::once([](auto g, auto scale) { return g * scale; });
  if (!std::exchange(awaits_scale_, false)) return gradient;
  enter(loss_layer, Role::gradient);
  Value result = make(gradient.shape_, gradient.moves_);
  result.tensor_ = storage_for(gradient.shape_);
  engine_.map(multiply, {gradient.tensor_, *state_.loss_scale}, {result.tensor_}, site());
  return result;
}

void Pass::add_gradient(Slot slot, const Value& gradient) {
  if (!slot.trained) return;
  if (awaits_scale_) throw InputError("under a loss scale, a pass must call scale_gradient");
  const Shape& shape = parameter(slot).shape();
  Tensor& sum = gradients_[slot.index];
  if (gradient.tensor_) {
    const Tensor part = gradient.tensor_.reshaped(shape);
    sum = sum ? store_sum(shape, std::array{sum, part}) : part;
  } else if (!sum) {
    sum = engine_.zeros(shape, precision());
  }
}

}  // namespace halp
