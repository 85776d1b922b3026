// The stand-in's memory and streams.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <set>
#include <sstream>
#include <utility>

#include "cuda/stand_in/machine.hpp"

// NOLINTBEGIN(readability-identifier-naming): the sanitizer's names, and CUDA's.
extern "C" void __asan_poison_memory_region(const volatile void* first, std::size_t bytes);
extern "C" void __asan_unpoison_memory_region(const volatile void* first, std::size_t bytes);

struct CUstream_st {
  std::vector<std::function<void()>> queue;
};
// NOLINTEND(readability-identifier-naming)

namespace halp::stand_in {
namespace {

std::map<const char*, std::size_t> allocations;
std::set<cudaStream_t> streams;

/// Marking the largest at every wait would take longer than all else.
void guard(const char* first, std::size_t bytes, bool closed) {
  if (bytes > 1 << 20 || settings().idle) return;
  if (closed) return __asan_poison_memory_region(first, bytes);
  __asan_unpoison_memory_region(first, bytes);
}

void drain(cudaStream_t stream) {
  require(streams.contains(stream), "the stream exists");
  if (stream->queue.empty()) return;
  for (const auto& [first, bytes] : allocations) guard(first, bytes, false);
  for (const auto& work : std::exchange(stream->queue, {})) work();
  for (const auto& [first, bytes] : allocations) guard(first, bytes, true);
}

bool is_on_device(const void* first, std::size_t bytes) {
  const auto* start = static_cast<const char*>(first);
  const auto after = allocations.upper_bound(start);
  if (after == allocations.begin()) return false;
  const auto& [begin, size] = *std::prev(after);
  return start + bytes <= begin + size;
}

Settings settings_from(const char* text) {
  Settings result;
  std::istringstream words(text != nullptr ? text : "");
  std::string key;
  for (int value = 0; std::getline(words >> std::ws, key, '=') >> value;) {
    if (key == "driver") result.driver = value;
    if (key == "devices") result.devices = value;
    if (key == "capability") result.capability = value;
    if (key == "memory") result.memory = static_cast<std::size_t>(value);
    if (key == "cores") result.cores = static_cast<TensorCores>(value);
    if (key == "sums") result.sums = static_cast<Sums>(value);
  }
  return result;
}

}  // namespace

Settings& settings() {
  static Settings current = settings_from(std::getenv("HALP_STAND_IN"));
  return current;
}

Record& record() {
  static Record current;
  return current;
}

void require(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "CUDA stand-in: it must be that %s\n", rule);
  std::abort();
}

void require_on_device(const void* first, std::size_t bytes) {
  require(is_on_device(first, bytes), "device memory is allocated");
}

void enqueue(cudaStream_t stream, std::function<void()> work) {
  require(streams.contains(stream), "work goes to a stream that was made for it");
  stream->queue.push_back(std::move(work));
}

}  // namespace halp::stand_in

using namespace halp::stand_in;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cudaError_t cudaDriverGetVersion(int* version) {
  *version = settings().driver;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (settings().driver / 1000 < CUDART_VERSION / 1000) return cudaErrorInsufficientDriver;
  *count = settings().devices;
  return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaSetDevice(int device) {
  if (device >= settings().devices) return cudaErrorInvalidDevice;
  const char* path = std::getenv("HALP_STAND_IN_LOCK");
  if (path == nullptr) return cudaSuccess;
  static const int file = open(path, O_CREAT | O_RDWR | O_CLOEXEC, 0600);  // As long as a context.
  return flock(file, LOCK_EX | LOCK_NB) == 0 ? cudaSuccess : cudaErrorDevicesUnavailable;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {};
  std::snprintf(properties->name, sizeof properties->name, "host stand-in");
  properties->major = settings().capability / 10;
  properties->minor = settings().capability % 10;
  properties->multiProcessorCount = settings().processors;
  return device < settings().devices ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t /*status*/) { return "an error of the stand-in"; }

cudaError_t cudaMemGetInfo(std::size_t* available, std::size_t* total) {
  *total = settings().memory << 20;
  *available = *total - record().bytes_in_use;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, std::size_t bytes) {
  if (record().bytes_in_use + bytes > settings().memory << 20) return cudaErrorMemoryAllocation;
  if (settings().idle) {  // Pages that are never touched cost nothing.
    *memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(*memory != MAP_FAILED, "the host has the addresses");
  } else {
    require(bytes > 0 && posix_memalign(memory, 256, bytes) == 0, "the host has the memory");
    std::memset(*memory, 0xFF, bytes);
  }
  allocations[static_cast<char*>(*memory)] = bytes;
  guard(static_cast<char*>(*memory), bytes, true);
  record().bytes_in_use += bytes;
  ++record().allocations;
  return cudaSuccess;
}

// It does not wait, so a kernel that still needs the memory is caught using it.
cudaError_t cudaFree(void* memory) {
  const auto found = allocations.extract(static_cast<char*>(memory));
  require(!found.empty(), "what is freed was allocated");
  record().bytes_in_use -= found.mapped();
  guard(found.key(), found.mapped(), false);
  if (settings().idle) {
    munmap(memory, found.mapped());
  } else {
    std::free(memory);
  }
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  *stream = *streams.insert(new CUstream_st).first;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  drain(stream);
  streams.erase(stream);
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  ++record().waits;
  drain(stream);
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  ++record().waits;
  for (cudaStream_t stream : streams) drain(stream);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  ++(kind == cudaMemcpyDeviceToDevice ? record().launches : record().host_copies);
  enqueue(stream, [=] {
    require(is_on_device(to, bytes) == (kind != cudaMemcpyDeviceToHost) &&
                is_on_device(from, bytes) == (kind != cudaMemcpyHostToDevice),
            "a copy goes the way that it says");
    std::memcpy(to, from, bytes);
  });
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* memory, int value, std::size_t bytes, cudaStream_t stream) {
  ++record().launches;
  record().bytes_moved += bytes;
  enqueue(stream, [=] {
    require_on_device(memory, bytes);
    std::memset(memory, value, bytes);
  });
  return cudaSuccess;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
