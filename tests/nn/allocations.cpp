#include "nn/allocations.hpp"

#include <atomic>
#include <cstdlib>

#ifdef __has_feature
#if __has_feature(address_sanitizer)
#define HALP_ADDRESS_SANITIZER
#endif
#elif defined(__SANITIZE_ADDRESS__)
#define HALP_ADDRESS_SANITIZER
#endif

namespace {

[[maybe_unused]] std::atomic<std::size_t> count{0};

}  // namespace

// NOLINTBEGIN: the names are the run-time libraries'.
#ifdef HALP_ADDRESS_SANITIZER

// The sanitizer's allocator calls this, if a program defines it.
extern "C" void __sanitizer_malloc_hook(const volatile void*, std::size_t) { ++count; }

#elif defined(__GLIBC__)

extern "C" {

void* __libc_malloc(std::size_t bytes);
void* __libc_memalign(std::size_t alignment, std::size_t bytes);

void* malloc(std::size_t bytes) noexcept {
  ++count;
  return __libc_malloc(bytes);
}

void* aligned_alloc(std::size_t alignment, std::size_t bytes) noexcept {
  ++count;
  return __libc_memalign(alignment, bytes);
}
}

#endif
// NOLINTEND

std::optional<std::size_t> halp::test::allocations() {
#if defined(HALP_ADDRESS_SANITIZER) || defined(__GLIBC__)
  return count.load();
#else
  return std::nullopt;
#endif
}
