#include "support/stop_signal.hpp"

#include <csignal>

namespace halp {
namespace {

volatile std::sig_atomic_t stop_signal = 0;

}  // namespace

void catch_stop_signals(std::initializer_list<int> numbers) {
  for (const int number : numbers) {
    struct sigaction action {};
    sigaction(number, nullptr, &action);
    if (action.sa_handler == SIG_IGN) continue;  // As under nohup.
    action.sa_handler = [](int caught) { stop_signal = caught; };
    action.sa_flags = static_cast<int>(number == SIGPIPE ? 0 : SA_RESETHAND | SA_RESTART);
    sigaction(number, &action, nullptr);
  }
}

bool stop_signalled() { return stop_signal != 0; }

}  // namespace halp
