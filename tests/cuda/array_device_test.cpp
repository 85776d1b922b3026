// The kernels for a caller's own tensors: the CPU's bits, on the caller's stream, with no waiting.
#include "halp/numerics/array_device.hpp"

#include "cuda/stand_in/machine.hpp"
#include "emu/quantize_cases.hpp"
#include "halp/numerics/normal.hpp"

namespace halp::test {
namespace {

using stand_in::record;

/// Plays PyTorch's part: it owns the stream and all the memory.
class CudaArrays : public testing::Test {
 protected:
  void SetUp() override {
    stand_in::settings() = {};
    cudaStreamCreateWithFlags(&stream_, 0);
    gpu = make_cuda_array_device(0, stream_);
  }
  void TearDown() override {
    cudaStreamDestroy(stream_);
    for (void* memory : memory_) cudaFree(memory);
  }

  void* allocate(std::size_t bytes) {
    if (bytes == 0) return nullptr;
    cudaMalloc(&memory_.emplace_back(), bytes);
    return memory_.back();
  }
  /// The copy is only queued, so a kernel on another stream would find NaNs.
  template <class T>
  T* send(const std::vector<T>& values) {
    void* memory = allocate(values.size() * sizeof(T));
    if (memory == nullptr) return nullptr;
    cudaMemcpyAsync(memory, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice,
                    stream_);
    return static_cast<T*>(memory);
  }
  template <class T>
  std::vector<T> fetch(const void* memory, std::size_t count) {
    std::vector<T> values(count);
    if (count == 0) return values;
    cudaMemcpyAsync(values.data(), memory, count * sizeof(T), cudaMemcpyDeviceToHost, stream_);
    cudaStreamSynchronize(stream_);
    return values;
  }

  /// Does the work, which must launch kernels and do nothing else.
  template <class Work>
  static void only_launching(const Work& work) {
    const stand_in::Record before = record();
    work();
    EXPECT_GT(record().launches, before.launches);
    EXPECT_EQ(record().waits + record().host_copies + record().allocations,
              before.waits + before.host_copies + before.allocations);
  }

  template <class T>
  void check_quantizer(std::uint64_t seed) {
    const QuantizeCase<T> own(seed);
    const QuantizeResults<T> expected = own.expected();
    const std::vector<QuantizeTally> empty(1);
    QuantizeCall call = own.call;
    call.in = send(own.in);
    call.out = allocate(own.in.size() * sizeof(T));
    call.given = send(own.given);
    call.scales = static_cast<double*>(allocate(expected.scales.size() * sizeof(double)));
    call.tally = send(empty);
    void* const scratch = allocate(gpu->scratch_bytes(call.layout));
    only_launching([&] { gpu->quantize(call, scratch); });
    EXPECT_TRUE(own.matches(expected, {fetch<T>(call.out, own.in.size()),
                                       fetch<double>(call.scales, expected.scales.size()),
                                       fetch<QuantizeTally>(call.tally, 1)[0]}))
        << ", seed " << seed;
  }

  std::unique_ptr<ArrayDevice> gpu;
  std::unique_ptr<ArrayDevice> cpu = make_cpu_array_device(2);

 private:
  cudaStream_t stream_ = nullptr;
  std::vector<void*> memory_;
};

std::vector<float> normal_floats(std::size_t count, std::uint64_t seed, const Format& format = {}) {
  std::vector<float> values;
  values.reserve(count);
  for (const double x : random_normal(count, RandomStream(seed))) {
    values.push_back(static_cast<float>(round(x, format)));
  }
  return values;
}

TEST_F(CudaArrays, RoundAsDefined) {
  for (std::uint64_t seed = 0; seed < 100 && !HasFailure(); ++seed) {
    seed % 2 == 0 ? check_quantizer<float>(seed) : check_quantizer<double>(seed);
  }
}

TEST_F(CudaArrays, FindTheAmaxOnSeveralLevels) {
  std::vector<float> values = normal_floats(5000, 1);
  values[17] = NAN;
  values[4999] = -70;
  const std::size_t size = values.size();
  const float* const sent = send(values);
  auto* const amax = static_cast<double*>(allocate(sizeof(double)));
  void* const scratch = allocate(gpu->scratch_bytes({1, 1, 1, size, 1, size}));
  only_launching([&] { gpu->find_amax(sent, false, size, amax, scratch); });
  EXPECT_EQ(fetch<double>(amax, 1)[0], 70);
  gpu->find_amax(nullptr, false, 0, amax, nullptr);
  EXPECT_EQ(fetch<double>(amax, 1)[0], 0);
}

TEST_F(CudaArrays, TransformAsTheCpuDoes) {
  for (const BlockLayout& layout : {BlockLayout{3, 64, 1}, BlockLayout{2, 64, 5}}) {
    const std::vector<float> in = normal_floats(layout.size(), 2);
    std::vector<float> expected(in.size());
    const Hadamard hadamard{32, {true, false, true}};
    cpu->transform({hadamard, layout, in.data(), expected.data()});
    const TransformCall call{hadamard, layout, send(in), allocate(in.size() * sizeof(float))};
    only_launching([&] { gpu->transform(call); });
    EXPECT_EQ(fetch<float>(call.out, in.size()), expected);
  }
}

TEST_F(CudaArrays, MultiplyAsTheCpuDoes) {
  constexpr std::size_t count = 2, m = 5, n = 9, k = 150;
  const std::vector<float> a = normal_floats(count * m * k, 3, formats::e4m3fn);
  const std::vector<float> b = normal_floats(count * n * k, 4, formats::e4m3fn);
  const std::vector<double> scales = random_normal(100, RandomStream(5));
  int turn = 0;
  for (const char* sums :
       {"", "h100", "b200,output=fp16", "ada,chunk=32,outer=fp32", "bf16,stoc"}) {
    for (const bool scaled : {false, true}) {
      const bool a_turned = ++turn % 3 == 0;
      std::vector<float> expected(count * m * n);
      StackProduct product{.a = {a.data(), false, a_turned},
                           .b = {b.data(), false, turn % 4 < 2},
                           .out = expected.data(),
                           .m = m,
                           .n = n,
                           .k = k,
                           .run = scaled ? 64 : k};
      product.a.tiles =
          a_turned ? TileLayout{count, 1, k, m, 64, 2} : TileLayout{count, 1, m, k, 2, 64};
      product.a.scales = scaled ? scales.data() : nullptr;
      if (*sums != '\0') {
        product.plan =
            plan_accumulation(parse_accumulation(sums), formats::e4m3fn, formats::e4m3fn);
      }
      cpu->multiply(product, 0, count);
      product.a.elements = send(a);
      product.b.elements = send(b);
      product.a.scales = scaled ? send(scales) : nullptr;
      product.out = allocate(expected.size() * sizeof(float));
      only_launching([&] {
        for (std::size_t i = 0; i < count; ++i) gpu->multiply(product, i, 1);
      });
      EXPECT_EQ(fetch<float>(product.out, expected.size()), expected) << sums << " " << scaled;
    }
  }
}

}  // namespace
}  // namespace halp::test
