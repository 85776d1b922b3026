#include "halp/numerics/pass.hpp"

#include <fmt/core.h>

#include "halp/emu/error.hpp"

namespace halp {
namespace {

/// The sum of the first `count` of three inputs.
const Program& sum_program(std::size_t count) {
  static const std::array programs{
      Program::trace([](const Expr& a) { return a; }),
      Program::trace([](const Expr& a, const Expr& b) { return a + b; }),
      Program::trace([](const Expr& a, const Expr& b, const Expr& c) { return a + b + c; })};
  return programs.at(count - 1);
}

/// The least shape that every argument fills or can be repeated to fill.
Shape common_shape(std::span<const Argument> arguments) {
  Shape largest;
  std::size_t rows = 1;
  std::size_t columns = 1;
  for (const Argument& argument : arguments) {
    if (argument.value == nullptr) continue;
    if (!*argument.value) throw InputError("an element-wise function was given an empty Value");
    const Shape& shape = argument.value->shape();
    if (shape.size() > largest.size() || largest.rank() == 0) largest = shape;
    rows = std::max(rows, shape.rows());
    columns = std::max(columns, shape.columns());
  }
  return largest.size() == rows * columns ? largest : Shape{rows, columns};
}

Shape result_shape(const Shape& shape, Reduction reduction) {
  if (reduction == Reduction::none) return shape;
  return reduction == Reduction::columns ? Shape{shape.columns()} : Shape{};
}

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
      (record == nullptr || state.parameter_centers.size() != state.parameters.size())) {
    throw InputError("a centre or delta pass needs a record and a centre for each parameter");
  }
  kind_ = kind;
  policy_ = policy;
  state_ = state;
  random_ = random;
  record_ = record;
  values_made_ = stores_made_ = 0;
  memos_.clear();
  if (kind == Kind::center) record->clear();
  gradients_.assign(state.parameters.size(), {});
  parameters_.clear();
  enter("parameter", Role::weight);
  for (std::size_t i = 0; i < state.parameters.size(); ++i) {
    Value& parameter = parameters_.emplace_back(make(state.parameters[i].shape(), true));
    parameter.tensor_ = state.parameters[i];
    if (kind != Kind::plain) parameter.given_ = state.parameter_centers[i];
  }
  enter("model", Role::activation);
}

void Pass::enter(std::string_view owner, Role role) {
  owner_ = owner;
  role_ = role;
}

Value Pass::make(const Shape& shape, bool moves) {
  Value value;
  value.shape_ = shape;
  value.id_ = values_made_++;
  value.role_ = role_;
  value.moves_ = moves;
  return value;
}

Tensor Pass::storage_for(const Shape& shape, Reduction reduction) {
  if (reduction == Reduction::total || reduction == Reduction::total_squares) {
    return engine_.measurement();
  }
  return engine_.empty(shape, kind_ == Kind::center ? Precision{policy_.center} : policy_[role_]);
}

Site Pass::site() { return {owner_, role_names.name(role_), random_.fork(stores_made_++)}; }

Pass::Memo& Pass::memo(const Value& value) {
  if (memos_.size() <= value.id_) memos_.resize(value.id_ + 1);
  return memos_[value.id_];
}

void Pass::record_center(const Value& value) {
  if (kind_ != Kind::center || value.given_) return;
  if (record_->size() <= value.id_) record_->resize(value.id_ + 1);
  Tensor& copy = (*record_)[value.id_];
  if (copy) return;
  copy = value.tensor_.contents() == Contents::measurement
             ? value.tensor_
             : engine_.convert(value.tensor_, policy_[value.role_],
                               {owner_, "centre's copy", site().random});
}

Tensor Pass::center(const Value& value) {
  if (!value.given_) {
    if (value.id_ >= record_->size() || !(*record_)[value.id_]) {
      throw std::logic_error("a delta pass made other calls than the centre pass before it");
    }
    return (*record_)[value.id_].reshaped(value.shape_);
  }
  if (value.given_.contents() != Contents::data) return value.given_.reshaped(value.shape_);
  // Rounding examples anew reads no more memory than fetching a cached copy would.
  Tensor& rounded = memo(value).center;
  if (!rounded) {
    rounded =
        engine_.convert(value.given_, policy_[Role::activation], {"input", "data", site().random});
  }
  return rounded.reshaped(value.shape_);
}

Value Pass::input(const Tensor& data) {
  Value value = make(data.shape(), false);
  value.given_ = data;
  if (kind_ == Kind::delta) return value;
  const Precision precision =
      kind_ == Kind::center ? Precision{policy_.center} : policy_[Role::activation];
  const bool as_it_is = data.contents() == Contents::indices || data.precision() == precision;
  // In fp64 the examples stay in the floats that hold them exactly, which halves the traffic.
  const bool exact = precision == Precision{formats::fp64};
  value.tensor_ =
      as_it_is || exact ? data : engine_.convert(data, precision, {"input", "data", site().random});
  return value;
}

Tensor Pass::current(const Value& value) {
  record_center(value);
  if (kind_ != Kind::delta) return value.tensor_;
  const Tensor centre = center(value);
  if (!value.moves_) return centre;
  if (!memo(value).current) {
    const Tensor sum = engine_.empty(value.shape_, policy_[value.role_]);
    engine_.map(sum_program(2), {centre, value.tensor_}, {sum},
                {owner_, "centre plus delta", site().random});
    memo(value).current = sum;
  }
  return memo(value).current.reshaped(value.shape_);
}

double Pass::read(const Value& total) {
  record_center(total);
  if (kind_ != Kind::delta) return engine_.value(total.tensor_);
  return engine_.value(center(total)) + (total.moves_ ? engine_.value(total.tensor_) : 0);
}

void Pass::set_gradient(std::size_t index, const Value& gradient) {
  const Shape& shape = parameter(index).shape();
  const Value fitted = gradient.reshaped(shape);
  gradients_[index] = fitted.tensor_ ? fitted.tensor_ : engine_.zeros(shape, policy_[role_]);
}

void Pass::map(const Kernel& kernel, std::span<const Argument> arguments,
               std::span<Value> results) {
  const Program& plain = kernel.plain();
  if (arguments.size() != plain.input_count() || results.size() != plain.results().size()) {
    throw InputError(fmt::format("a function of {} inputs and {} results was given {} and {}",
                                 plain.input_count(), plain.results().size(), arguments.size(),
                                 results.size()));
  }
  const Shape shape = common_shape(arguments);
  std::uint64_t moving = 0;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].value != nullptr && arguments[i].value->moves_) moving |= 1ULL << i;
  }
  for (std::size_t j = 0; j < results.size(); ++j) {
    const Program::Result& result = plain.results()[j];
    results[j] = make(result_shape(shape, result.reduction), (result.inputs & moving) != 0);
  }
  const Kernel::CenteredForm* form =
      kind_ == Kind::plain ? nullptr : &kernel.centered(moving, policy_.delta_rule);
  if (kind_ == Kind::delta) return map_delta(*form, arguments, shape, results);

  const Program& program = form != nullptr ? form->center : plain;
  std::array<Operand, Program::max_inputs> operands;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const Value* value = arguments[i].value;
    operands[i] = value != nullptr ? Operand(value->tensor_) : Operand(arguments[i].number);
    if (value != nullptr && form != nullptr && form->delta.reads(i)) record_center(*value);
  }
  std::array<Tensor, Program::max_results> outputs;
  const std::size_t count = program.results().size();
  for (std::size_t j = 0; j < count; ++j) {
    const Reduction reduction = program.results()[j].reduction;
    outputs[j] = storage_for(result_shape(shape, reduction), reduction);
  }
  engine_.map(program, shape, {operands.data(), arguments.size()}, {outputs.data(), count},
              policy_[role_], site());
  for (std::size_t j = 0; j < results.size(); ++j) results[j].tensor_ = outputs[j];
  for (std::size_t j = results.size(); j < count; ++j) {
    Value inner = make(shape, true);
    inner.tensor_ = outputs[j];
    record_center(inner);
  }
}

void Pass::map_delta(const Kernel::CenteredForm& form, std::span<const Argument> arguments,
                     const Shape& shape, std::span<Value> results) {
  const Program& program = form.delta;
  const std::size_t count = arguments.size();
  std::array<Tensor, Program::max_inputs> centers;
  std::array<Operand, Program::max_inputs> operands;
  for (std::size_t i = 0; i < count; ++i) {
    const Value* value = arguments[i].value;
    if (value == nullptr) {
      operands[i] = arguments[i].number;
      continue;
    }
    if (program.reads(i)) operands[i] = centers[i] = center(*value);
    if (value->moves_) operands[count + i] = value->tensor_;
  }
  for (std::size_t i = 2 * count; i < program.input_count(); ++i) {
    operands[i] = centers[i] = center(make(shape, true));
  }
  std::array<Tensor, Program::max_results> outputs;
  std::size_t made = 0;
  for (Value& result : results) {
    if (!result.moves_) continue;
    outputs[made] = result.tensor_ = storage_for(result.shape_, program.results()[made].reduction);
    ++made;
  }
  engine_.map(program, shape, {operands.data(), program.input_count()}, {outputs.data(), made},
              policy_[role_], site());
}

// δ(a·b + c) = δa·b + a′·δb + δc
template <class Product>
Value Pass::bilinear(const Value& a, const Value& b, const Value& bias, const Shape& shape,
                     const Product& product) {
  Value result = make(shape, a.moves_ || b.moves_ || bias.moves_);
  if (a.moves_) record_center(b);
  if (b.moves_) record_center(a);

  const bool wide = kind_ == Kind::center && policy_.center == formats::fp64;
  const Accumulator accumulator = wide ? Accumulator::fp64 : policy_.accumulator;
  std::array<Tensor, 3> terms;
  std::size_t count = 0;
  if (kind_ != Kind::delta) {
    terms[count++] = product(a.tensor_, b.tensor_, accumulator);
  } else {
    if (a.moves_) terms[count++] = product(a.tensor_, center(b), accumulator);
    if (b.moves_) terms[count++] = product(current(a), b.tensor_, accumulator);
  }
  if (bias.tensor_) terms[count++] = bias.tensor_;
  if (count == 0) return result;

  const std::array<Operand, 3> operands{terms[0], terms[1], terms[2]};
  result.tensor_ = storage_for(shape);
  engine_.map(sum_program(count), shape, {operands.data(), count}, {&result.tensor_, 1},
              policy_[role_], site());
  return result;
}

Value Pass::matmul(const Value& a, const Value& b, Transposes transposes, const Value& bias) {
  return bilinear(a, b, bias, product_shape(a.shape_, b.shape_, transposes),
                  [&](const Tensor& left, const Tensor& right, Accumulator accumulator) {
                    return engine_.gemm(left, right, transposes, accumulator);
                  });
}

}  // namespace halp
