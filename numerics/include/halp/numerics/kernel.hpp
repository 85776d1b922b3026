/// \file
/// An element-wise function in its plain and centred forms.
#pragma once

#include <functional>
#include <map>

#include "halp/numerics/centered.hpp"
#include "halp/numerics/program.hpp"

namespace halp {

/// A generic function of numbers, written once, from which the plain and the centred programs both
/// follow. Make it once and keep it:
///
///     const Kernel& swish = Kernel::once([](auto x) { return x * sigmoid(x); });
class Kernel {
 public:
  /// The programs for one choice of which inputs move.
  struct CenteredForm {
    /// The plain results, then the inner values whose centres `delta` needs.
    Program center;
    /// From the inputs' centres, their deltas and those inner centres, to the deltas of the results
    /// that depend on a moving input.
    Program delta;
  };

  /// `function` takes `auto` numbers, and returns one or a `std::array` of them.
  template <class Function>
  explicit Kernel(Function function)
      : plain_(Program::trace(function)),
        on_exprs_([function](std::span<const Expr> x) { return detail::call(function, x); }),
        on_centered_(
            [function](std::span<const Centered> x) { return detail::call(function, x); }) {}

  /// A function of numbers of type X, whose count is known only at run time.
  template <class X>
  using Body = std::function<std::vector<X>(std::span<const X>)>;
  /// The same function on both kinds of number.
  Kernel(std::size_t inputs, Body<Expr> on_exprs, Body<Centered> on_centered)
      : plain_(on_exprs(detail::inputs(inputs)), inputs),
        on_exprs_(std::move(on_exprs)),
        on_centered_(std::move(on_centered)) {}

  /// The kernel of a lambda, made at the first call and kept: see made_once().
  template <class Function>
  static const Kernel& once(const Function& function) {
    return made_once([&] { return Kernel(function); });
  }

  /// The function itself.
  const Program& plain() const { return plain_; }
  /// Its centred form, where bit i of `moving` is set if input i has a delta.
  const CenteredForm& centered(std::uint64_t moving, DeltaRule rule) const;

 private:
  Program plain_;
  Body<Expr> on_exprs_;
  Body<Centered> on_centered_;
  mutable std::map<std::pair<std::uint64_t, DeltaRule>, CenteredForm> forms_;
};

}  // namespace halp
