// The reference for deltas.
#pragma once

#include "halp/numerics/backend.hpp"

namespace halp::test {

/// A back end that computes in 113 bits, whatever a tensor's format. Two of its results that differ
/// by 1e-12 give that difference to some 20 digits.
std::unique_ptr<Backend> make_exact_backend();

}  // namespace halp::test
