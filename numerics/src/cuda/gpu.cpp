#include "cuda/gpu.hpp"

#include <fmt/format.h>

#include <fstream>

namespace halp::cuda {
namespace {

constexpr int least_capability = 75;

/// The newest CUDA that the driver supports.
int require_driver() {
  int version = 0;
  if (cudaDriverGetVersion(&version) != cudaSuccess || version == 0) {
    refuse("no NVIDIA driver is installed");
  }
  // A driver runs the programs of any toolkit with its own major version.
  if (version / 1000 < CUDART_VERSION / 1000) {
    refuse(fmt::format(
        "the NVIDIA driver is too old: it supports CUDA {}, and this build needs {}.0. Update it, "
        "or build halp with an older toolkit",
        cuda_version_text(version), CUDART_VERSION / 1000));
  }
  return version;
}

std::string driver_text(int version) {
  std::string release;
  std::ifstream("/sys/module/nvidia/version") >> release;
  const std::string cuda = "CUDA " + cuda_version_text(version);
  return release.empty() ? cuda : fmt::format("{} ({})", release, cuda);
}

cudaDeviceProp require_device() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorNoDevice || (status == cudaSuccess && count == 0)) {
    refuse("the driver sees none. If there is one, check CUDA_VISIBLE_DEVICES");
  }
  if (status != cudaSuccess) refuse(fmt::format("CUDA says: {}", cudaGetErrorString(status)));
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, 0), "read the GPU's properties");
  return properties;
}

}  // namespace

void check(cudaError_t status, std::string_view action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the next launch would report it again.
  throw std::runtime_error(
      fmt::format("CUDA could not {}: {}", action, cudaGetErrorString(status)));
}

void refuse(std::string_view cause) {
  throw InputError(fmt::format(
      "no GPU can be used: {}. Drop --cuda (or --device cuda) to emulate the same run on the CPU",
      cause));
}

Index to_index(std::size_t count) {
  if (count < std::size_t{1} << 31) return static_cast<Index>(count);
  throw InputError(fmt::format(
      "one operation on the GPU takes fewer than 2^31 elements, not {}: use a smaller batch",
      count));
}

std::string cuda_version_text(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

Gpu::Gpu() : driver_version_(require_driver()), driver_(driver_text(driver_version_)) {
  const cudaDeviceProp properties = require_device();
  name_ = properties.name;
  capability_ = properties.major * 10 + properties.minor;
  if (capability_ < least_capability) {
    refuse(fmt::format("{} has compute capability {}.{}, and halp needs 7.5 or later", name_,
                       properties.major, properties.minor));
  }
  processors_ = static_cast<Index>(properties.multiProcessorCount);
}

}  // namespace halp::cuda
