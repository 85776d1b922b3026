#include "cpu/memory.hpp"

#include <sys/mman.h>

#include <new>

namespace halp::cpu {

void Buffer::grow(std::size_t bytes) {
  constexpr std::size_t cache_line = 64;
  constexpr std::size_t huge_page = std::size_t{2} << 20;
  const std::size_t alignment = bytes >= 2 * huge_page ? huge_page : cache_line;
  const std::size_t rounded = (bytes + slack + alignment - 1) / alignment * alignment;
  bytes_ = 0;
  memory_.reset(std::aligned_alloc(alignment, rounded));
  if (!memory_) throw std::bad_alloc();
  bytes_ = rounded - slack;
#ifdef MADV_HUGEPAGE
  // Streaming through a data set otherwise misses the TLB every 4 KB. This is only advice.
  if (alignment == huge_page) madvise(memory_.get(), rounded, MADV_HUGEPAGE);
#endif
}

}  // namespace halp::cpu
