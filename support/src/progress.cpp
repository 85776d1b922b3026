#include "support/progress.hpp"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <utility>

namespace halp {
namespace {

bool can_draw() {
  const char* terminal = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 &&
         (terminal == nullptr || std::string_view(terminal) != "dumb");
}

std::size_t terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string clock_text(double seconds) {
  const auto whole = static_cast<long long>(std::min(seconds + 0.5, 1e15));
  return whole < 3600 ? fmt::format("{}:{:02}", whole / 60, whole % 60)
                      : fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace

ProgressBar::ProgressBar() : enabled_(can_draw()) {}

void ProgressBar::show(std::string_view label, double done, double total) {
  if (!enabled_ || done <= 0 || total <= 0) return;
  constexpr std::size_t cells = 24;
  const double share = std::min(done / total, 1.0);
  const double elapsed = std::chrono::duration<double>(Clock::now() - start_).count();
  const std::string line =
      fmt::format("[{:{}}] {:3.0f}%  {} left  {}", std::string(std::size_t(share * cells), '#'),
                  cells, 100 * share, clock_text(elapsed * (1 - share) / share), label);
  // A line that wraps cannot be drawn over.
  fmt::print(stderr, "\r{}\x1b[K", line.substr(0, terminal_width() - 1));
  visible_ = true;
  next_ = Clock::now() + std::chrono::milliseconds(100);
}

void ProgressBar::clear() {
  if (!std::exchange(visible_, false)) return;
  std::fputs("\r\x1b[K", stderr);
  next_ = Clock::now();
}

}  // namespace halp
