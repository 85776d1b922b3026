#include "halp/emu/fresh_bits.hpp"

#include <pthread.h>

#include <random>

namespace halp {
namespace {

struct ThreadStream {
  std::optional<RandomStream> root;  // Absent until it is seeded or first drawn from.
  std::uint64_t draws = 0;
  std::uint64_t children = 0;  // The processes that this thread has forked.
};

constinit thread_local ThreadStream own_stream;

// Draws count their ids up from 0 and children count theirs down, so a seeded program's children
// are repeatable, and the parent's draws are the same with them as without.
void count_child() { ++own_stream.children; }
void branch_in_child() {
  if (own_stream.root) own_stream = {own_stream.root->fork(0 - own_stream.children)};
}
[[maybe_unused]] const int stream_fork_handlers =
    pthread_atfork(count_child, nullptr, branch_in_child);

}  // namespace

void seed_rounding(std::uint64_t seed) { own_stream = {RandomStream(seed)}; }

RandomStream fresh_stream() {
  if (!own_stream.root) {
    std::random_device device;
    own_stream.root = RandomStream(std::uniform_int_distribution<std::uint64_t>()(device));
  }
  return own_stream.root->fork(own_stream.draws++);
}

}  // namespace halp
