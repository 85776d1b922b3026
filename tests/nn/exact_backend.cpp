#include "nn/exact_backend.hpp"

#include <boost/multiprecision/cpp_bin_float.hpp>

#include "halp/numerics/reference_backend.hpp"

namespace halp::test {

std::unique_ptr<Backend> make_exact_backend() {
  return std::make_unique<ReferenceBackend<boost::multiprecision::cpp_bin_float_quad>>();
}

}  // namespace halp::test
