// LowFloat's operations as device code has them, for the self-test.
#pragma once

#include "cuda/kernels/access.hpp"
#include "halp/emu/low_float.hpp"

namespace halp::cuda {

template <class X>
HALP_KERNEL_CODE void calculate(const Calculate& call, Index i) {
  const auto* const operands = static_cast<const typename X::Native*>(call.operands.first);
  const X a = operands[i];
  const X b = operands[call.count + i];
  const X c = operands[2 * call.count + i];
  const auto order = static_cast<float>((a < b ? 1 : 0) + (a <= b ? 2 : 0) + (a == b ? 4 : 0));
  auto* to = static_cast<typename X::Native*>(call.results.first) + i;
  const auto put = [&](typename X::Native result) {
    *to = result;
    to += call.count;
  };
  put(a + b);
  put(a - b);
  put(a * b);
  put(a / b);
  put(sqrt(a));
  put(fma(a, b, c));
  put(a * b + c);
  put(X(a.value() * b.value()));
  put(X(order));
}

template <class Block>
HALP_KERNEL_CODE void run(const Calculate& call, const Block& block) {
  block.each([&](Index thread) {
    share_items(block, thread, call.count, [&](Index i) {
      if (call.operands.carrier == Carrier::f16) return calculate<LowFloat<5, 10>>(call, i);
      calculate<LowFloat<8, 7>>(call, i);
    });
  });
}

}  // namespace halp::cuda
