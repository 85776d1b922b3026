// A progress bar on the terminal.
#pragma once

#include <chrono>
#include <cstddef>
#include <string>
#include <string_view>

namespace halp {

/// One line on standard error that is drawn over again. It draws nothing unless that is a terminal.
class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { clear(); }

  /// Whether enough time has passed for show() to be worth calling.
  bool is_due() const { return enabled_ && Clock::now() >= next_; }
  /// Draws `done` out of `total`, and the time left at the pace since the bar was made.
  void show(std::string_view label, double done, double total);
  /// Erases the line, so that other output can take its place.
  void clear();

 private:
  using Clock = std::chrono::steady_clock;

  bool enabled_;
  bool visible_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point next_ = start_;
};

}  // namespace halp
