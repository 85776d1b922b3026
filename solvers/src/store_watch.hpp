// Counts what rounding does in a store, by repeating the store in fp64. It needs of a back end only
// programs and downloads.
#pragma once

#include <functional>

#include "host_tensor.hpp"

namespace halp {

class StoreWatch final : public StoreWatcher {
 public:
  /// Of a larger store, only whole rows of about this many elements are looked at.
  static constexpr std::size_t sample_size = 1 << 14;
  /// Which results of a store to look at.
  using Filter = std::function<bool(const Site&, const Tensor&)>;

  explicit StoreWatch(Engine& engine) : engine_(engine) {}
  StoreWatch(const StoreWatch&) = delete;
  StoreWatch& operator=(const StoreWatch&) = delete;
  ~StoreWatch() override { stop(); }

  /// Watches the engine. `turn` picks the rows of large stores.
  void start(Filter filter, std::size_t turn);
  void stop() { engine_.watch_stores(nullptr); }
  void resume() { engine_.watch_stores(this); }
  /// Moves what has been counted into an event.
  void report(StatisticsEvent& event);

 private:
  /// Some of the rows of a store.
  struct Rows {
    std::size_t first = 0;
    std::size_t count = 0;
    std::size_t of = 0;

    Tensor cut(const Tensor& tensor) const;
  };

  /// A result that is about to be stored.
  struct Pending {
    bool wanted = false;
    HostTensor exact;
    HostTensor previous;  // Empty unless it is updated in place.
  };

  void before(const MapCall& call) override;
  void after(const MapCall& call) override;
  Rows choose_rows(const MapCall& call) const;
  void repeat_exactly(const MapCall& call);
  std::size_t place_of(const Site& site, const HostTensor& stored);

  Engine& engine_;
  Filter filter_;
  std::size_t turn_ = 0;
  Rows rows_;
  std::array<Pending, Program::max_results> pending_;
  HostTensor stored_;
  std::vector<StoreStatistics> stores_;
  std::vector<ExponentHistogram> histograms_;  // One for each of those.
};

}  // namespace halp
