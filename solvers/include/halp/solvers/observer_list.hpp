/// \file
/// The observers of a run, addressed as one.
#pragma once

#include <algorithm>
#include <functional>
#include <span>

#include "halp/solvers/events.hpp"

namespace halp {

/// Some observers, which must outlive it.
class ObserverList {
 public:
  /// Carries a request to stop from wherever a solver is to train(), which catches it.
  struct Stop {};

  /// They hear of events in this order.
  explicit ObserverList(std::span<Observer* const> observers) : observers_(observers) {}

  /// Calls a handler of each, as in `notify(&Observer::on_step, event)`.
  template <class Event>
  void notify(void (Observer::*handler)(const Event&), const Event& event) const {
    for (Observer* observer : observers_) (observer->*handler)(event);
  }
  /// \throws Stop if any of them asks for that.
  void stop_if_asked() const {
    if (std::ranges::any_of(observers_, std::mem_fn(&Observer::should_stop))) throw Stop();
  }
  /// The observers.
  std::span<Observer* const> all() const { return observers_; }

 private:
  std::span<Observer* const> observers_;
};

}  // namespace halp
