/// \file
/// Constants that are made at first use, safely across `fork`.
#pragma once

#include <atomic>
#include <memory>

namespace halp {

/// What the lambda `make` returns, made at the first call and kept until the process ends.
///
/// A `static` variable is made under a lock. If another thread forks meanwhile, the child inherits
/// that lock and waits on it for ever. Here threads that race each make a value, and one is kept.
template <class Make>
const auto& made_once(const Make& make) {
  using T = decltype(make());
  static std::atomic<const T*> kept{nullptr};  // A constant, so it is made under no lock.
  const T* value = kept;
  if (value != nullptr) return *value;
  auto made = std::make_unique<const T>(make());
  return kept.compare_exchange_strong(value, made.get()) ? *made.release() : *value;
}

}  // namespace halp
