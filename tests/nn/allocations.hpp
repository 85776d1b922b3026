// A count of the process's heap allocations.
#pragma once

#include <cstddef>
#include <optional>

namespace halp::test {

/// The calls so far of malloc and aligned_alloc, and so of every operator new, where they can be
/// counted: with glibc, or under the address sanitizer.
std::optional<std::size_t> allocations();

}  // namespace halp::test
