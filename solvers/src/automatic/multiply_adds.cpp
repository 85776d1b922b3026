#include "automatic/multiply_adds.hpp"

namespace halp::automatic {
namespace {

class CountingBackend final : public Backend {
 public:
  explicit CountingBackend(double& count) : count_(count) {}

  std::string description() const override { return "a count of multiply-adds"; }
  bool takes_plans() const override { return true; }
  std::unique_ptr<Storage> allocate(std::size_t /*capacity*/, bool /*wide*/) override {
    return std::make_unique<Storage>();
  }
  void upload(std::span<const double> /*from*/, int /*scale*/, const Tensor& /*to*/) override {}
  int download(const Tensor& /*from*/, std::span<double> to) override {
    std::ranges::fill(to, 0);
    return 0;
  }
  void map(const MapCall& /*call*/) override {}
  void round_blocks(const BlockCall& /*call*/) override {}
  void concatenate(const ConcatenateCall& /*call*/) override {}
  std::optional<std::string> take_overflow() override { return std::nullopt; }

  void gemm(const GemmCall& call) override { add(call.out.size() * call.k); }
  void gemm_batch(const GemmCall& call) override { gemm(call); }
  void convolve(const ConvolutionCall& call) override {
    const Convolution& geometry = call.convolution;
    add(geometry.result().size() * geometry.kernel * geometry.kernel * geometry.images[3]);
  }
  // A sparse product ends in a scatter, with one addition for each of its terms.
  void move(const MoveCall& call) override {
    if (call.plan.kind == Move::scatter_add) add(call.from.size());
  }

 private:
  void add(std::size_t more) { count_ += static_cast<double>(more); }

  double& count_;
};

}  // namespace

std::vector<BatchCost> count_multiply_adds(const Context& context) {
  double count = 0;
  Engine engine(std::make_unique<CountingBackend>(count));
  const auto like = [&](const Tensor& x) {
    return engine.empty(x.shape(), x.precision(), x.contents());
  };
  Tensors w;
  for (const auto list : {context.sum().parameters(), context.sum().buffers()}) {
    for (const Parameter& parameter : list) w.push_back(engine.empty(parameter.shape, {}));
  }
  const PassState state = context.objective.state(Purpose::gradient, w, w);
  std::vector<BatchCost> costs;
  Pass pass(engine);
  for (const Batch& given : context.sum().batches()) {
    const Batch batch = given.with_tensors(like);
    PendingScalars pending(engine.backend());
    CenterRecord record;
    const auto run = [&](Pass::Kind kind) {
      pass.begin(kind, context.options().precision, state, RandomStream(), &record);
      context.sum().evaluate(pass, batch, pending, {});
      return std::exchange(count, 0);
    };
    costs.push_back({run(Pass::Kind::center), run(Pass::Kind::delta)});
  }
  return costs;
}

}  // namespace halp::automatic
