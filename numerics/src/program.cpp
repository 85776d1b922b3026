#include "halp/numerics/program.hpp"

#include <fmt/format.h>

#include <atomic>
#include <bit>
#include <map>
#include <tuple>

#include "halp/emu/error.hpp"

namespace halp {
namespace {

Reduction reduction_of(const Expr& expr) {
  switch (expr.is_zero() ? Op::constant : expr.node()->op) {
    case Op::column_sums: return Reduction::columns;
    case Op::total: return Reduction::total;
    case Op::total_squares: return Reduction::total_squares;
    default: return Reduction::none;
  }
}

void require_at_most(std::size_t count, std::size_t limit, std::string_view what) {
  if (count > limit) {
    throw InputError(
        fmt::format("an element-wise function may have at most {} {}: split it", limit, what));
  }
}

/// Flattens expressions into instructions, and gives equal ones the same position.
class Flattener {
 public:
  /// With `kept`, an Op::keep becomes the next input after `input_count`.
  Flattener(std::size_t input_count, std::vector<Expr>* kept)
      : input_count_(input_count), kept_(kept) {}

  std::uint16_t position(const Expr& expr) {
    if (expr.is_zero()) return emit({Op::constant, 0, {}, 0.0, 0});
    if (const auto seen = seen_.find(expr.node()); seen != seen_.end()) return seen->second;
    if (reduction_of(expr) != Reduction::none) {
      throw InputError("a sum over rows is known only at the end, so it can only be a result");
    }
    const Expr::Node& node = *expr.node();
    if (node.op == Op::keep) return seen_[&node] = keep(node.operands[0]);
    Program::Instruction instruction{
        node.op, static_cast<std::uint8_t>(node.arity), {}, node.immediate, 0};
    for (std::size_t i = 0; i < node.arity; ++i) {
      instruction.operands.at(i) = position(node.operands.at(i));
    }
    return seen_[&node] = emit(instruction);
  }

  std::vector<Program::Instruction> instructions;

 private:
  std::uint16_t keep(const Expr& expr) {
    if (kept_ == nullptr) return position(expr);
    // A flattening of its own tells which kept expressions are equal.
    if (!kept_flattener_) kept_flattener_ = std::make_unique<Flattener>(input_count_, nullptr);
    const auto [place, added] =
        kept_inputs_.try_emplace(kept_flattener_->position(expr), input_count_ + kept_->size());
    if (added) kept_->push_back(expr);
    return emit({Op::input, 0, {}, static_cast<double>(place->second), 0});
  }

  std::uint16_t emit(const Program::Instruction& instruction) {
    const auto [place, added] = positions_.try_emplace(
        {instruction.op, instruction.operands, std::bit_cast<std::uint64_t>(instruction.immediate)},
        instructions.size());
    if (added) instructions.push_back(instruction);
    require_at_most(instructions.size(), Program::max_instructions, "operations");
    return place->second;
  }

  std::size_t input_count_;
  std::vector<Expr>* kept_;
  std::unique_ptr<Flattener> kept_flattener_;
  std::map<std::uint16_t, std::size_t> kept_inputs_;
  std::map<const Expr::Node*, std::uint16_t> seen_;
  std::map<std::tuple<Op, std::array<std::uint16_t, 3>, std::uint64_t>, std::uint16_t> positions_;
};

}  // namespace

std::vector<Expr> detail::inputs(std::size_t count) {
  std::vector<Expr> result;
  result.reserve(count);
  for (std::size_t i = 0; i < count; ++i) result.push_back(Expr::input(i));
  return result;
}

Program::Program(std::span<const Expr> results, std::size_t input_count, std::vector<Expr>* kept) {
  static std::atomic<std::uint64_t> made{0};
  id_ = ++made;
  Flattener flattener(input_count, kept);
  for (const Expr& result : results) {
    const Reduction reduction = reduction_of(result);
    const Expr& value = reduction == Reduction::none ? result : result.node()->operands[0];
    results_.push_back({flattener.position(value), reduction, 0});
    sees_rows_ |= reduction == Reduction::columns;
  }
  instructions_ = std::move(flattener.instructions);
  input_count_ = input_count + (kept != nullptr ? kept->size() : 0);
  require_at_most(input_count_, max_inputs, "inputs");
  require_at_most(results_.size(), max_results, "results");

  std::vector<std::uint64_t> inputs(instructions_.size());
  for (std::size_t i = 0; i < instructions_.size(); ++i) {
    const Instruction& instruction = instructions_[i];
    if (instruction.op == Op::input) {
      const auto index = static_cast<std::size_t>(instruction.immediate);
      require_at_most(index + 1, input_count_, "inputs");
      inputs[i] = std::uint64_t{1} << index;
    }
    for (const std::uint16_t operand : std::span(instruction.operands).first(instruction.arity)) {
      inputs[i] |= inputs[operand];
      instructions_[operand].last_use = static_cast<std::uint16_t>(i);
    }
    sees_rows_ |= instruction.op == Op::column || is_row_op(instruction.op);
    multiplies_ |= instruction.op == Op::multiply;
  }
  for (Result& result : results_) {
    instructions_[result.instruction].last_use = static_cast<std::uint16_t>(instructions_.size());
    result.inputs = inputs[result.instruction];
    inputs_read_ |= result.inputs;
  }
}

}  // namespace halp
