// Calling back into Python while a run has the thread.
#pragma once

#include <chrono>

#include "conversions.hpp"
#include "halp/experiments/run.hpp"

namespace halp::python {

/// Calls into Python from a run. The first exception stops the run, and waits for its files to
/// close. The run has the default floating-point state, and the calls have the caller's.
class Interpreter : public RunObserver {
 public:
  template <class Function>
  void call(const Function& function) {
    if (error_) return;
    const nb::gil_scoped_acquire locked;
    environment_.reset();
    try {
      function();
    } catch (...) {
      error_ = std::current_exception();
    }
    environment_.emplace();
  }

  /// Runs the signal handlers. Taking the GIL from a busy thread costs 5 ms, so this is done
  /// seldom.
  bool should_stop() override {
    const auto now = std::chrono::steady_clock::now();
    if (now - last_look_ > std::chrono::milliseconds(100)) {
      last_look_ = now;
      call([] {
        if (PyErr_CheckSignals() != 0) throw nb::python_error();
      });
    }
    return static_cast<bool>(error_);
  }

  void raise_any_error() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  std::optional<DefaultFloatEnvironment> environment_{std::in_place};
  std::exception_ptr error_;
  std::chrono::steady_clock::time_point last_look_{};
};

}  // namespace halp::python
