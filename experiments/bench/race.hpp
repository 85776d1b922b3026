// Timing beside a peer.
#pragma once

#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <limits>
#include <string>

namespace halp::bench {

/// Runs ours and the peer's in turn, and reports our best rate as a share of the peer's best.
/// Taking turns exposes both to the same machine, and the best of each sheds other programs' noise.
template <class Clock = std::chrono::steady_clock>
void race(benchmark::State& state, const std::function<void()>& ours, const std::string& peer_name,
          const std::function<void()>& peer, const std::string& unit, double work) {
  // Each is run once untimed, so that it does not pay for what the other left in the caches.
  const auto seconds = [](const std::function<void()>& run) {
    run();
    const auto start = Clock::now();
    run();
    benchmark::ClobberMemory();
    return std::chrono::duration<double>(Clock::now() - start).count();
  };
  double our_best = std::numeric_limits<double>::infinity();
  double peer_best = our_best;
  for ([[maybe_unused]] auto iteration : state) {
    const double elapsed = seconds(ours);
    state.SetIterationTime(elapsed);
    our_best = std::min(our_best, elapsed);
    peer_best = std::min(peer_best, seconds(peer));
  }
  state.counters[unit] = work / our_best;
  state.counters["of_" + peer_name] = peer_best / our_best;
}

}  // namespace halp::bench
