/// \file
/// A fused element-wise computation, as straight-line code that a back end runs.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "halp/emu/float_environment.hpp"
#include "halp/numerics/expr.hpp"
#include "halp/numerics/made_once.hpp"

namespace halp {

/// What becomes of a result's elements.
enum class Reduction : std::uint8_t {
  none,           ///< Each is stored.
  columns,        ///< They are summed down each column.
  total,          ///< They are summed.
  total_squares,  ///< Their squares are summed.
};

/// \cond
namespace detail {

/// The number of arguments of type X that `function` takes.
template <class Function, class X, class... Arguments>
constexpr std::size_t arity() {
  static_assert(sizeof...(Arguments) <= 20, "an element-wise function takes at most 20 numbers");
  if constexpr (std::is_invocable_v<Function, Arguments...>) {
    return sizeof...(Arguments);
  } else {
    return arity<Function, X, X, Arguments...>();
  }
}

/// Calls `function` on the numbers, and lists the one or several that it returns.
template <class X, class Function>
std::vector<X> call(const Function& function, std::span<const X> arguments) {
  const DefaultFloatEnvironment environment;  // For the constants that it computes.
  const auto result = [&]<std::size_t... I>(std::index_sequence<I...>) {
    return function(arguments[I]...);
  }
  (std::make_index_sequence<arity<Function, X>()>());
  if constexpr (std::is_convertible_v<decltype(result), X>) {
    return {result};
  } else {
    return {result.begin(), result.end()};
  }
}

/// The first `count` inputs.
std::vector<Expr> inputs(std::size_t count);

}  // namespace detail
/// \endcond

/// Instructions in an order in which they can run, with nothing computed twice or for no result.
class Program {
 public:
  static constexpr std::size_t max_instructions = 512;  ///< Lets back ends plan on the stack.
  static constexpr std::size_t max_inputs = 64;         ///< So that a set of them is one word.
  static constexpr std::size_t max_results = 16;        ///< Lets back ends plan on the stack.

  /// One step. Its value is known by its position.
  struct Instruction {
    Op op;                                  ///< What it does.
    std::uint8_t arity;                     ///< How many operands it has.
    std::array<std::uint16_t, 3> operands;  ///< Earlier instructions.
    double immediate;                       ///< The constant, or the position of the input.
    std::uint16_t last_use;  ///< The last instruction that reads it; past the end for a result.
  };

  /// One output.
  struct Result {
    std::uint16_t instruction;  ///< Whose value it is.
    Reduction reduction;        ///< What becomes of it.
    std::uint64_t inputs;       ///< Bit i is set if it depends on input i.
  };

  /// The program with no results.
  Program() = default;

  /// The program that computes `results` from `input_count` inputs.
  ///
  /// If `kept` is given, each distinct `Op::keep` becomes one more input, and what it stands for is
  /// appended to `kept`.
  /// \throws InputError past one of the limits, or if a reduction is used as an operand.
  Program(std::span<const Expr> results, std::size_t input_count,
          std::vector<Expr>* kept = nullptr);

  /// The program of a function from Expr arguments to an Expr or an array of them.
  template <class Function>
  static Program trace(const Function& function) {
    const std::vector<Expr> inputs = detail::inputs(detail::arity<Function, Expr>());
    return {detail::call<Expr>(function, inputs), inputs.size()};
  }

  /// The trace() of a lambda, made at the first call and kept: see made_once().
  template <class Function>
  static const Program& once(const Function& function) {
    return made_once([&] { return trace(function); });
  }

  /// A number that only this program and its copies have, by which back ends can keep their plans.
  std::uint64_t id() const { return id_; }
  /// The steps.
  std::span<const Instruction> instructions() const { return instructions_; }
  /// The outputs.
  std::span<const Result> results() const { return results_; }
  /// How many operands a call passes.
  std::size_t input_count() const { return input_count_; }
  /// Whether any result depends on this input.
  bool reads(std::size_t input) const { return ((inputs_read_ >> input) & 1) != 0; }
  /// Whether the results depend on where rows begin and end.
  bool sees_rows() const { return sees_rows_; }
  /// Whether any instruction is a product.
  bool multiplies() const { return multiplies_; }

 private:
  std::vector<Instruction> instructions_;
  std::vector<Result> results_;
  std::uint64_t id_ = 0;
  std::size_t input_count_ = 0;
  std::uint64_t inputs_read_ = 0;
  bool sees_rows_ = false;
  bool multiplies_ = false;
};

}  // namespace halp
