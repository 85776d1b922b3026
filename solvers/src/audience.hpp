// The observers of a run, addressed as one.
#pragma once

#include <algorithm>
#include <functional>
#include <span>

#include "halp/solvers/events.hpp"

namespace halp {

class Audience {
 public:
  /// Carries a request to stop from wherever a solver is to train(), which catches it.
  struct Stop {};

  explicit Audience(std::span<Observer* const> observers) : observers_(observers) {}

  template <class Event>
  void tell(void (Observer::*handler)(const Event&), const Event& event) const {
    for (Observer* observer : observers_) (observer->*handler)(event);
  }

  void stop_if_asked() const {
    if (std::ranges::any_of(observers_, std::mem_fn(&Observer::should_stop))) throw Stop();
  }

  std::span<Observer* const> observers() const { return observers_; }

 private:
  std::span<Observer* const> observers_;
};

}  // namespace halp
