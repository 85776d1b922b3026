// The CUDA back end on the stand-in: see stand_in/machine.hpp.
#include <map>

#include "cuda/memory.hpp"
#include "cuda/stand_in/machine.hpp"
#include "halp/experiments/selftest.hpp"
#include "nn/workload.hpp"
#include "numerics/support.hpp"

namespace halp::test {
namespace {

using stand_in::record;
using stand_in::settings;
using stand_in::Sums;
using testing::HasSubstr;

constexpr Precision fp16{formats::fp16};
constexpr PrecisionPolicy half = PrecisionPolicy::uniform(fp16);
constexpr PrecisionPolicy eight_bits =
    PrecisionPolicy::uniform(scaled(formats::e4m3.saturating(), Rounding::stoc), formats::fp64);

class Cuda : public testing::Test {
  void SetUp() override { settings() = {}; }
  void TearDown() override { EXPECT_EQ(record().bytes_in_use, 0) << "device memory has leaked"; }
};

class CudaKernels : public Cuda, public testing::WithParamInterface<std::string_view> {};

TEST_P(CudaKernels, AgreeWithTheCpu) {
  settings().sums = Sums::like_a_gpu;
  settings().memory = 256;  // Which sizes the group `large`.
  const Agreement agreement = check_kernels(Device::cuda, GetParam());
  EXPECT_EQ(agreement.failure, "");
  EXPECT_GT(agreement.exact, 0);
}

INSTANTIATE_TEST_SUITE_P(, CudaKernels, testing::ValuesIn(kernel_groups()),
                         [](const auto& group) { return std::string(group.param); });

/// All that a run reports and leaves, the time apart.
struct Course final : Observer {
  Course(std::string_view model, const SolverOptions& options, Device device) {
    Workload workload(model, options.precision, make_backend(device, 1));
    const Summary summary = workload.train(options, *this);
    for (const auto* tensors : {&summary.parameters, &summary.buffers}) {
      for (const Tensor& tensor : *tensors) weights.push_back(workload.engine.values(tensor));
    }
    divergence = summary.divergence;
  }

  void on_recentering(const RecenteringEvent& event) override {
    events.push_back(
        {static_cast<double>(event.step), event.loss, event.full_grad_norm, event.delta_norm});
  }
  void on_step(const StepEvent& event) override {
    events.push_back({static_cast<double>(event.step), event.loss, event.grad_norm,
                      event.accuracy.value_or(-1)});
  }
  void on_epoch(const EpochEvent& event) override {
    events.push_back({event.train_loss, event.test_loss.value(), event.test_accuracy.value_or(-1)});
  }

  std::vector<std::vector<double>> events;
  std::vector<std::vector<double>> weights;
  std::string divergence;
};

class CudaModel : public Cuda, public testing::WithParamInterface<std::string_view> {};

// The stand-in's GEMM adds in the CPU's order, so nothing at all may differ.
TEST_P(CudaModel, TrainsToTheBitsOfTheCpu) {
  PrecisionPolicy paper = half;
  paper.delta_rule = DeltaRule::subtract;
  std::vector<SolverOptions> runs{
      ten_steps("lp-sgd", half),  ten_steps("bc-svrg", eight_bits),
      ten_steps("bc-sgd", paper), ten_steps("lp-svrg", PrecisionPolicy::uniform({formats::bf16})),
      ten_steps("sgd", all_fp64), ten_steps("svrg", {})};
  runs[2].paper = runs[2].on_site = true;
  // `blocks` takes all of ResNet's kinds of layer through the other solvers.
  const bool large = GetParam().starts_with("resnet");
  if (large) runs.resize(1);
  for (SolverOptions& options : runs) {
    options.epochs = large ? 1 : 2;
    options.period = 3;
    options.step_accuracy = true;
    if (large) options.momentum = 0;
    const Course gpu(GetParam(), options, Device::cuda);
    const Course cpu(GetParam(), options, Device::cpu);
    EXPECT_EQ(gpu.divergence, "") << options.solver.name;
    EXPECT_EQ(gpu.events, cpu.events) << options.solver.name;
    EXPECT_TRUE(gpu.weights == cpu.weights) << options.solver.name;
  }
}

INSTANTIATE_TEST_SUITE_P(, CudaModel,
                         testing::Values("logreg", "linreg", "mlp", "lenet", "lstm", "lstm_packed",
                                         "blocks", "resnet"),
                         [](const auto& model) { return std::string(model.param); });

/// The first batch of a workload, many times over.
Summary train_on_repeats(Workload& workload, const SolverOptions& options, Observer& observer,
                         std::size_t count = 100) {
  const std::vector<Batch> batches(count, workload.batches[0]);
  return train({workload.engine, workload.model, batches, {}}, options, std::array{&observer});
}

/// The machine's record before each step of the last epoch, under a trace's default watch.
struct Counts final : Observer {
  Watch watch() const override { return {.statistics = true}; }
  bool should_stop() override {
    before_step.push_back(record());
    return false;
  }
  void on_recentering(const RecenteringEvent& /*event*/) override { before_step.resize(1); }
  void on_epoch(const EpochEvent& /*event*/) override {
    last_epoch = std::exchange(before_step, {});
  }

  std::vector<stand_in::Record> before_step, last_epoch;
};

void expect_quiet_steps(std::string_view model, SolverOptions options, std::size_t steps) {
  SCOPED_TRACE(std::string(model) + ", " + options.solver.name);
  options.epochs = 2;
  options.period = 0;
  options.step_accuracy = true;
  Counts counts;
  Workload workload(model, options.precision, make_cuda_backend());
  train_on_repeats(workload, options, counts, steps);
  ASSERT_EQ(counts.last_epoch.size(), steps);
  // The first step follows a recentering, whose overflows are asked for at once, and the last is
  // the one that a trace samples.
  const stand_in::Record& first = counts.last_epoch[1];
  const stand_in::Record& last = counts.last_epoch.back();
  EXPECT_EQ(last.allocations, first.allocations);
  // After every 32 steps: one copy of the numbers, and one of the flags.
  EXPECT_EQ(last.waits - first.waits, steps / 32);
  EXPECT_EQ(last.host_copies - first.host_copies, steps / 32 * 2);
}

TEST_F(Cuda, StepsNeitherAllocateNorWait) {
  SolverOptions dynamic = ten_steps("lp-sgd", half);
  dynamic.precision.master_weights = true;
  dynamic.loss_scaling = {.dynamic = true};
  SolverOptions on_site = ten_steps("bc-svrg", eight_bits);
  on_site.on_site = true;
  for (const SolverOptions& options :
       {dynamic, on_site, ten_steps("lp-svrg", half), ten_steps("bc-sgd", half)}) {
    expect_quiet_steps("logreg", options, 70);
  }
}

TEST_F(Cuda, NorDoThoseOfOtherLayersAndNumberSystems) {
  for (const char* model : {"lstm_packed", "blocks"}) {
    expect_quiet_steps(model, ten_steps("bc-sgd", half), 3);
  }
  SolverOptions fixed = ten_steps("bc-svrg", all_fp64);
  fixed.precision.formats.at(static_cast<std::size_t>(Role::weight)) = formats::integer(8);
  fixed.fixed_point = FixedPoint();
  SolverOptions emulated = ten_steps("lp-sgd", half);
  emulated.precision.accumulation = parse_accumulation("fp16");
  for (const SolverOptions& options :
       {fixed, emulated, ten_steps("bc-svrg", PrecisionPolicy::uniform({formats::nvfp4}))}) {
    expect_quiet_steps("logreg", options, 5);
  }
}

TEST_F(Cuda, AnOverflowAmongQueuedStepsIsTracedToItsStepAndTensor) {
  SolverOptions options = ten_steps("lp-sgd", half);
  options.learning_rate = 0.5;
  options.period = 0;
  const auto run = [&](Device device) {
    Losses losses;
    Workload workload("linreg", half, make_backend(device, 1));
    const std::string divergence = train_on_repeats(workload, options, losses).divergence;
    return std::pair(losses.steps, divergence);
  };
  const auto [losses, divergence] = run(Device::cuda);
  EXPECT_THAT(losses.size(), testing::AllOf(testing::Gt(1), testing::Lt(30)));
  EXPECT_THAT(divergence, HasSubstr("linear"));
  EXPECT_EQ(std::pair(losses, divergence), run(Device::cpu));
}

TEST_F(Cuda, AStopReportsEveryStepThatWasQueued) {
  struct Stopper final : Observer {
    // The check of the inputs asks first, once for each of the 100 batches.
    bool should_stop() override { return ++asked > 100 + 40; }
    void on_step(const StepEvent& /*event*/) override { ++steps; }
    std::size_t asked = 0, steps = 0;
  } stopper;
  SolverOptions options = ten_steps("lp-sgd", half);
  options.period = 0;
  Workload workload("logreg", half, make_cuda_backend());
  const Summary summary = train_on_repeats(workload, options, stopper);
  EXPECT_EQ(summary.outcome, Outcome::stopped);
  EXPECT_EQ(summary.steps, 40);
  EXPECT_EQ(stopper.steps, 40);
}

TEST_F(Cuda, StoresSixteenBitsAndGivesThemToTensorCores) {
  struct Case {
    Format format;
    std::size_t bytes;
    cudaDataType type;
    cublasComputeType_t compute;
  };
  Engine engine(make_cuda_backend());
  std::vector<Tensor> kept;
  for (const auto& [format, bytes, type, compute] :
       {Case{formats::fp16, 2, CUDA_R_16F, CUBLAS_COMPUTE_32F},
        Case{formats::bf16, 2, CUDA_R_16BF, CUBLAS_COMPUTE_32F},
        Case{formats::e4m3fn, 2, CUDA_R_16F, CUBLAS_COMPUTE_32F},
        Case{formats::fp32, 4, CUDA_R_32F, CUBLAS_COMPUTE_32F_PEDANTIC},
        Case{formats::fp64, 8, CUDA_R_64F, CUBLAS_COMPUTE_64F_PEDANTIC}}) {
    const std::size_t before = record().bytes_in_use;
    const Tensor& x = kept.emplace_back(engine.empty({2, 512}, {format}));
    EXPECT_EQ(record().bytes_in_use - before, 1024 * bytes + sizeof(int));
    engine.gemm(x, x, {.b = true}, Accumulation{formats::fp32});
    const stand_in::Gemm& gemm = record().last_gemm.value();
    EXPECT_EQ(gemm.factors, type);
    EXPECT_EQ(gemm.result, bytes == 8 ? CUDA_R_64F : CUDA_R_32F);
    EXPECT_EQ(gemm.compute, compute);
    EXPECT_EQ(gemm.math, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
    EXPECT_TRUE(gemm.has_workspace);
  }
}

TEST_F(Cuda, LargeProductsHaveAlignedRows) {
  Engine engine(make_cuda_backend());
  const Convolution lenet{{32, 32, 32, 3}, 6, 5, 1, 0};
  const std::size_t before = record().unaligned_gemms;
  const Tensor x = engine.empty(lenet.images, fp16);
  const Tensor w = engine.empty(lenet.weights(), fp16);
  const Tensor dy = engine.empty(lenet.result(), fp16);
  engine.convolve(x, w, lenet, ConvolutionProduct::output, {});
  engine.convolve(x, dy, lenet, ConvolutionProduct::weight_gradient, {});
  const Tensor odd = engine.empty({205, 205}, fp16);
  engine.gemm(odd, odd, {}, {});
  EXPECT_EQ(record().unaligned_gemms, before);
  engine.gemm(w, w, {.b = true}, {});
  EXPECT_EQ(record().unaligned_gemms, before + 1) << "a small one is not worth a copy";
}

TEST_F(Cuda, TensorsMayOutliveTheirEngineWithWorkQueued) {
  Tensor kept;
  {
    Engine engine(make_cuda_backend());
    kept = engine.convert(engine.zeros({100}, fp16), scaled(formats::e4m3), {});
  }
  EXPECT_GT(record().bytes_in_use, 0);
}

TEST_F(Cuda, TensorsLieApartInSlabsAndWasteFewPages) {
  // The sizes of layers are often powers of two, and a scale follows each.
  for (const std::size_t size : {1U << 14, 1U << 19, 1U << 20, 1U << 21}) {
    cuda::Arena arena(true);
    std::map<std::uintptr_t, std::size_t> lengths;
    std::vector<cuda::Memory> pieces;
    std::size_t asked = 0;
    std::size_t paid = 0;
    while (asked < 40 << 20) {
      for (const std::size_t bytes : {size + sizeof(int), std::size_t{36}}) {
        const std::size_t before = record().bytes_in_use;
        const std::byte* first = pieces.emplace_back(arena.take(bytes)).get();
        stand_in::require_on_device(first, bytes);
        lengths[reinterpret_cast<std::uintptr_t>(first)] = bytes;
        asked += bytes;
        paid += cuda::aligned(record().bytes_in_use - before, cuda::page_bytes);
      }
    }
    ASSERT_EQ(lengths.size(), pieces.size());
    std::uintptr_t end = 0;
    for (const auto& [first, bytes] : lengths) {
      ASSERT_EQ(first % 256, 0);
      ASSERT_GE(first, std::exchange(end, first + bytes));
    }
    // An eighth, and the last slab, which may be nearly empty.
    EXPECT_LE(paid, asked + asked / 8 + 8 * size + cuda::page_bytes) << size;
  }
}

TEST_F(Cuda, ABadIndexIsReportedAtTheNextRead) {
  Engine engine(make_cuda_backend());
  const Tensor table = engine.zeros({3, 2}, fp16);
  for (const double index : {3.0, -1.0, not_a_number}) {
    const Tensor indices = indices_of(engine, {0, 1, index});
    EXPECT_THAT([&] { engine.values(engine.gather(table, indices)); }, refuses("table of 3 rows"));
    EXPECT_THAT([&] { engine.values(engine.scatter_add(table, indices, 3)); },
                refuses("table of 3 rows"));
  }
  EXPECT_EQ(engine.squared_norm(table), 0);
}

TEST_F(Cuda, RunningOutOfMemoryLeavesTheEngineUsable) {
  settings().memory = 40;
  Engine engine(make_cuda_backend());
  EXPECT_THAT([&] { engine.empty({1 << 24}, fp16); },
              testing::ThrowsMessage<std::runtime_error>(HasSubstr("out of memory: 32.0 MiB")));
  EXPECT_EQ(engine.value(tensor_of(engine, {3}, fp16)), 3);
}

}  // namespace
}  // namespace halp::test
