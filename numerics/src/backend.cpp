// What a back end does unless it says otherwise.
#include "halp/numerics/backend.hpp"

#include <cmath>

namespace halp {

void Backend::download_numbers(std::span<const Tensor> from, std::span<double> numbers) {
  for (std::size_t i = 0; i < from.size(); ++i) {
    const int scale = download(from[i], numbers.subspan(i, 1));
    numbers[i] = std::ldexp(numbers[i], scale);
  }
}

}  // namespace halp
