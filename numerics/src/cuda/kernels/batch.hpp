// Runs the jobs of a batch.
#pragma once

#include "cuda/batch.hpp"
#include "cuda/kernels/interpret.hpp"
#include "cuda/kernels/products.hpp"
#include "cuda/kernels/settle.hpp"
#include "cuda/kernels/table.hpp"

namespace halp::cuda {

template <std::size_t Size, class Block>
HALP_KERNEL_CODE void run(const Batch<Size>& batch, const Block& block) {
  const Chain* const chains = batch.chains();
  Index own = 0;
  for (Index last = batch.count - 1; own < last;) {
    const Index middle = (own + last) / 2;
    if (block.index() < chains[middle].end_block) {
      last = middle;
    } else {
      own = middle + 1;
    }
  }
  const Chain chain = chains[own];
  const Index first = own == 0 ? 0 : chains[own - 1].end_block;
  Block part = block.as(block.index() - first, chain.end_block - first);
  for (Index at = chain.head; at < chain.end; at += batch.job(at).bytes) {
    if (at == chain.tail && part.count() > 1) {
      if (!part.is_last(batch.arrivals + own)) return;
      part = block.as(0, 1);
    }
    with_arguments(batch.job(at), [&](const auto& call) { run(call, part); });
  }
}

}  // namespace halp::cuda
