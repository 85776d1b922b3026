#include "center_cache.hpp"

#include <algorithm>
#include <numeric>

namespace halp {
namespace {

/// Lets go of some tensors, and returns the bytes that they took.
double release(const Engine& engine, Tensors& tensors) {
  // A tensor's Storage, its handle's block and the allocator's padding. This matters for a
  // recurrent model, whose record is thousands of small tensors.
  constexpr std::size_t overhead = 256;
  const auto live = std::ranges::count_if(tensors, [](const Tensor& x) { return bool(x); });
  const std::size_t before = engine.bytes_in_use();
  tensors.clear();
  return static_cast<double>(before - engine.bytes_in_use() + tensors.capacity() * sizeof(Tensor) +
                             static_cast<std::size_t>(live) * overhead);
}

}  // namespace

bool cache_fits(const Objective& objective,
                const std::function<void(std::size_t, BatchCenters&)>& center_pass) {
  std::vector<double> sizes;
  for (const Batch& batch : objective.sum().batches()) {
    sizes.push_back(static_cast<double>(batch.inputs.size()));
  }
  BatchCenters probe;
  center_pass(static_cast<std::size_t>(std::ranges::max_element(sizes) - sizes.begin()), probe);
  const double record_bytes = release(objective.engine(), probe.record);
  const double offset_bytes = release(objective.engine(), probe.offset);

  // A period takes at most T batches, at worst the largest. A record grows with its batch's input.
  std::ranges::sort(sizes, std::greater());
  sizes.resize(std::min(sizes.size(), objective.schedule().period()));
  const double bytes =
      record_bytes * (std::accumulate(sizes.begin(), sizes.end(), 0.0) / sizes[0]) +
      offset_bytes * static_cast<double>(sizes.size());

  CacheEvent event{static_cast<std::size_t>(bytes)};
  if (objective.options().cache_limit) event.limit_bytes = objective.options().cache_limit();
  objective.observers().notify(&Observer::on_cache, event);
  return event.fits();
}

std::vector<bool> batches_ahead(Objective& objective, std::size_t step) {
  const std::size_t steps = objective.schedule().period() - step % objective.schedule().period();
  // Two epochs' worth of steps contain a whole epoch, however the batches are shuffled.
  const bool all = steps >= 2 * objective.schedule().batches();
  std::vector<bool> taken(objective.schedule().batches(), all);
  for (std::size_t ahead = 0; !all && ahead < steps; ++ahead) {
    taken[objective.schedule().batch_at(step + ahead)] = true;
  }
  return taken;
}

}  // namespace halp
