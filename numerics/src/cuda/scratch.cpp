#include "cuda/scratch.hpp"

#include <algorithm>
#include <utility>

namespace halp::cuda {

std::byte* Scratch::reserve(std::size_t bytes) {
  if (bytes > bytes_) {
    queue_.flush();
    memory_.reset();
    bytes_ = 0;
    memory_ = allocate(bytes);
    bytes_ = bytes;
  }
  return memory_.get();
}

Workspace Scratch::workspace(Grid& grid, std::size_t bytes) {
  if (bytes <= Gpu::shared_bytes) {
    grid.shared_bytes = static_cast<Index>(bytes);
    return {};
  }
  constexpr std::size_t budget = std::size_t{256} << 20;
  grid.blocks = static_cast<Index>(std::clamp<std::size_t>(budget / bytes, 1, grid.blocks));
  return {reserve(grid.blocks * aligned(bytes)), aligned(bytes)};
}

std::byte* Staging::take(std::size_t bytes) {
  if (!queue_.holds_jobs()) used_ = 0;
  if (used_ + bytes > memory_.size()) {
    queue_.flush();
    memory_.reserve(std::max(bytes, std::min(2 * (used_ + bytes), enough_)));
    used_ = 0;
  }
  return memory_.reserve(0) + std::exchange(used_, used_ + bytes);
}

}  // namespace halp::cuda
