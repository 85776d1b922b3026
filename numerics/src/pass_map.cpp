// The element-wise primitive of a Pass.
#include <fmt/format.h>

#include <algorithm>

#include "halp/emu/error.hpp"
#include "halp/numerics/pass.hpp"

namespace halp {
namespace {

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

void Pass::map(const Kernel& kernel, std::span<const Argument> arguments,
               std::span<Value> results) {
  map(kernel, common_shape(arguments), arguments, results);
}

void Pass::map(const Kernel& kernel, const Shape& shape, std::span<const Argument> arguments,
               std::span<Value> results) {
  const Program& plain = kernel.plain();
  if (arguments.size() != plain.input_count() || results.size() != plain.results().size()) {
    throw InputError(fmt::format("a function of {} inputs and {} results was given {} and {}",
                                 plain.input_count(), plain.results().size(), arguments.size(),
                                 results.size()));
  }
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
  // Indices are floats, so the terms of a sum that reads nothing else would be computed in floats.
  const bool widens_indices =
      precision().wide() && std::ranges::all_of(arguments, [](const Argument& x) {
        return x.value == nullptr || x.value->tensor_.contents() == Contents::indices;
      });
  parts_.resize(arguments.size());
  std::array<Operand, Program::max_inputs> operands;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const Value* value = arguments[i].value;
    if (value == nullptr) {
      operands[i] = arguments[i].number;
      continue;
    }
    operands[i] = parts_[i] = widens_indices
                                  ? engine_.convert(value->tensor_, precision(), {"input", "data"})
                                  : widen(value->tensor_);
    if (form != nullptr && form->delta.reads(i)) record_center(*value);
  }
  std::array<Tensor, Program::max_results> outputs;
  const std::size_t count = program.results().size();
  for (std::size_t j = 0; j < count; ++j) {
    const Reduction reduction = program.results()[j].reduction;
    outputs[j] = storage_for(result_shape(shape, reduction), reduction);
  }
  engine_.map(program, shape, {operands.data(), arguments.size()}, {outputs.data(), count},
              working_, site());
  parts_.clear();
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
              working_, site());
}

}  // namespace halp
