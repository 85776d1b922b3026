#include "cuda/queue.hpp"

#include <algorithm>
#include <cstring>

namespace halp::cuda {
namespace {

/// More than the update of ResNet-18 has, and few enough that the GPU is not left idle for long.
constexpr std::size_t most_jobs = 1024;
constexpr std::size_t most_chains =
    std::max(SmallBatch::capacity, LargeBatch::capacity) / sizeof(Chain);

static_assert(sizeof(Chain) + sizeof(JobHeader) + sizeof(Interpret) +
                      Program::max_results * sizeof(Interpret::Output) +
                      Program::max_inputs * sizeof(Interpret::Input) <=
                  SmallBatch::capacity,
              "the longest job fits a batch");

}  // namespace

Queue::Queue(const Gpu& gpu) : gpu_(gpu) {
  check(cudaSetDevice(0), "open the GPU");
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "make a stream");
  stream_.reset(stream);
  arrivals_ = allocate(most_chains * sizeof(Index));
  clear(arrivals_.get(), most_chains * sizeof(Index));
}

void Queue::Close::operator()(cudaStream_t stream) const {
  cudaStreamSynchronize(stream);
  cudaStreamDestroy(stream);
}

void Queue::add(JobHeader::Kind kind, const Grid& grid,
                std::initializer_list<std::span<const std::byte>> pieces) {
  job_.resize(sizeof(JobHeader));
  for (const auto piece : pieces) job_.insert(job_.end(), piece.begin(), piece.end());
  const JobHeader header{kind, static_cast<Index>(job_.size())};
  std::memcpy(job_.data(), &header, sizeof header);
  schedule_.add(job_, grid);
  if (schedule_.size() == most_jobs) flush();
}

/// Launches as many of the chains as fit, and returns that number.
template <class Batch>
std::size_t Queue::launch_some(std::span<const Schedule::Plan> chains) {
  std::size_t count = 0;
  for (std::size_t bytes = 0; count < chains.size(); ++count) {
    bytes += chains[count].bytes();
    if (bytes > Batch::capacity) break;
  }
  chains = chains.first(count);
  Batch batch{reinterpret_cast<Index*>(arrivals_.get()), static_cast<Index>(count), {}};
  // Any job works with any number of threads, so the longest has its way.
  Grid grid{0, std::ranges::max_element(chains, {}, &Schedule::Plan::head_turns)->grid.threads};
  auto end = static_cast<Index>(count * sizeof(Chain));
  const auto put = [&](const std::vector<std::byte>& jobs) {
    std::ranges::copy(jobs, batch.bytes.begin() + end);
    return std::exchange(end, end + static_cast<Index>(jobs.size()));
  };
  for (std::size_t i = 0; i < count; ++i) {
    grid.blocks += chains[i].grid.blocks;
    grid.shared_bytes = std::max(grid.shared_bytes, chains[i].grid.shared_bytes);
    const Chain chain{grid.blocks, put(chains[i].head), put(chains[i].tail), end};
    std::memcpy(&batch.bytes.at(i * sizeof chain), &chain, sizeof chain);
  }
  check(launch(batch, grid, stream()), "launch a kernel");
  return count;
}

void Queue::flush() {
  if (!holds_jobs()) return;
  const std::vector<Schedule::Plan> plans = schedule_.take();
  for (std::span rest(plans); !rest.empty();) {
    std::size_t count = 0;
    std::size_t bytes = 0;
    while (count < rest.size() && rest[count].level == rest[0].level)
      bytes += rest[count++].bytes();
    const bool large = bytes > SmallBatch::capacity && gpu_.takes_large_arguments();
    const auto level = rest.first(count);
    rest = rest.subspan(large ? launch_some<LargeBatch>(level) : launch_some<SmallBatch>(level));
  }
}

void Queue::copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
  flush();
  check(cudaMemcpyAsync(to, from, bytes, kind, stream()), "copy memory");
}

void Queue::clear(void* memory, std::size_t bytes) {
  flush();
  check(cudaMemsetAsync(memory, 0, bytes, stream()), "clear memory");
}

void Queue::wait() {
  flush();
  check(cudaStreamSynchronize(stream()), "finish its work");
}

}  // namespace halp::cuda
