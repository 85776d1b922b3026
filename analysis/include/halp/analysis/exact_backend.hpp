/// \file
/// A back end that runs any model in 50 digits.
#pragma once

#include <memory>
#include <string>

#include "halp/numerics/backend.hpp"

namespace halp {

/// A back end whose numbers are Boost.Multiprecision's `cpp_bin_float_50`, whatever a tensor's
/// format. The error of an element of a matrix product or a convolution is below 1e-50 of itself
/// plus, for each term, 1e-52 of the product of the two factors' greatest elements.
///
/// It uses this many threads, or all cores for 0. The count changes no result.
std::unique_ptr<Backend> make_exact_backend(int threads = 0);

/// The 50 digits of a number on that back end. \throws InputError for any other tensor.
std::string exact_digits(const Tensor& number);

/// What some work takes on that back end.
struct ExactCost {
  double seconds = 0;  ///< On one core of a recent server. It is counted, not timed.
  double bytes = 0;    ///< The memory.
};

/// A back end that computes nothing, and adds to `cost` what the exact one would take.
std::unique_ptr<Backend> make_cost_backend(ExactCost& cost);

}  // namespace halp
