// Stands in for the CUDA back end in a build that has none.
#include "halp/emu/error.hpp"
#include "halp/numerics/backend.hpp"

namespace halp {

std::unique_ptr<Backend> make_cuda_backend() {
  throw InputError(
      "no GPU can be used: this build of halp has no CUDA back end. Drop --cuda (or --device "
      "cuda) to emulate the same run on the CPU");
}

}  // namespace halp
