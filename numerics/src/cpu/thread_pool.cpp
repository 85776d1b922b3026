#include "cpu/thread_pool.hpp"

#include <hwy/cache_control.h>
#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <tuple>

#include "halp/emu/float_environment.hpp"
#include "halp/numerics/threads.hpp"

namespace halp::cpu {
namespace {

/// How many forks lie between the program's start and this process.
constinit unsigned fork_depth = 0;
[[maybe_unused]] const int team_fork_handler =
    pthread_atfork(nullptr, nullptr, [] { ++fork_depth; });

/// Polls in `turns` turns of `spins` pauses, some 20 ns each, and offers the core to others
/// between.
template <class Condition>
bool poll(int turns, int spins, const Condition& holds) {
  for (int turn = 0; turn < turns; ++turn) {
    for (int i = 0; i < spins; ++i) {
      if (holds()) return true;
      hwy::Pause();
    }
    std::this_thread::yield();
  }
  return false;
}

}  // namespace

/// One thread, and the part that is on offer to it.
class alignas(64) ThreadPool::Helper {
 public:
  explicit Helper(std::size_t part) : part_(part), thread_([this] { serve(); }) {}
  Helper(const Helper&) = delete;
  Helper& operator=(const Helper&) = delete;
  ~Helper() {
    announce(State::dismissed);
    thread_.join();
  }

  void offer(Job job) {
    job_ = job;
    announce(State::offered);
  }

  /// Does the part on the calling thread, unless another has begun it.
  void take() {
    State expected = State::offered;
    if (state_ != expected || !state_.compare_exchange_strong(expected, State::taken)) return;
    job_.call(job_.context, part_);
    state_ = State::idle;
  }

  /// The part is under way, so this is slow to give up the core: it might be long in coming back.
  void await() const {
    while (!poll(1, 20000, [this] { return state_ == State::idle; })) {
    }
  }

 private:
  enum class State : std::uint8_t { idle, offered, taken, dismissed };

  // The state is written before `asleep_` is read here, and the other way round in serve(), so one
  // of the two threads always sees the other.
  void announce(State state) {
    state_ = state;
    if (!asleep_) return;
    const std::scoped_lock lock(mutex_);
    wake_.notify_one();
  }

  void serve() {
    const DefaultFloatEnvironment environment;  // A thread starts with its creator's state.
    const auto is_called = [this] {
      const State state = state_;
      return state == State::offered || state == State::dismissed;
    };
    while (state_ != State::dismissed) {
      if (!poll(400, 100, is_called)) {
        std::unique_lock lock(mutex_);
        asleep_ = true;
        // Once woken it polls again, even if the part is gone: the next is likely to follow soon.
        if (!is_called()) wake_.wait(lock);
        asleep_ = false;
      }
      take();
    }
  }

  std::atomic<State> state_ = State::idle;
  std::atomic<bool> asleep_ = false;
  Job job_{};
  std::size_t part_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::thread thread_;  // Last, as it starts at once.
};

ThreadPool::ThreadPool(std::size_t threads) : scratch_(threads), forks_(fork_depth) {
  start_helpers();
}

ThreadPool::~ThreadPool() { forget_helpers_after_fork(); }

void ThreadPool::start_helpers() {
  for (std::size_t part = helpers_.size() + 1; part < size(); ++part) {
    helpers_.push_back(std::make_unique<Helper>(part));
  }
}

// The helpers are leaked, as destroying one would wait for a thread that stayed in the parent.
void ThreadPool::forget_helpers_after_fork() {
  if (forks_ == fork_depth) return;
  for (auto& helper : helpers_) std::ignore = helper.release();
  helpers_.clear();
  forks_ = fork_depth;
}

std::size_t ThreadPool::default_size() {
  if (const char* text = std::getenv("OMP_NUM_THREADS")) {
    if (const long asked = std::strtol(text, nullptr, 10); asked > 0) {
      return static_cast<std::size_t>(asked);
    }
  }
#ifdef __linux__
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof(allowed), &allowed) == 0) {
    return static_cast<std::size_t>(CPU_COUNT(&allowed));
  }
#endif
  return std::max(std::thread::hardware_concurrency(), 1U);
}

void ThreadPool::run(std::size_t parts, Job job) {
  forget_helpers_after_fork();
  if (parts > helpers_.size() + 1) start_helpers();
  for (std::size_t i = 1; i < parts; ++i) helpers_[i - 1]->offer(job);
  job.call(job.context, 0);
  for (std::size_t i = 1; i < parts; ++i) helpers_[i - 1]->take();
  for (std::size_t i = 1; i < parts; ++i) helpers_[i - 1]->await();
}

}  // namespace halp::cpu

std::size_t halp::thread_count(int asked) {
  return asked > 0 ? static_cast<std::size_t>(asked) : cpu::ThreadPool::default_size();
}
