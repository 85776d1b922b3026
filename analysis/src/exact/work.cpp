// The times here were measured on one core of an AMD EPYC Zen 5. They are constants, so that the
// same audit chooses the same sample everywhere.
#include "exact/work.hpp"

#include <algorithm>

#include "exact/products.hpp"
#include "halp/analysis/exact_backend.hpp"
#include "halp/numerics/map_plan.hpp"

namespace halp::exact {
namespace {

constexpr double nanosecond = 1e-9;

double nanoseconds_of(Op op) {
  switch (op) {
    case Op::erfc:
    case Op::log:
    case Op::log1p:
    case Op::tanh: return 15000;
    case Op::exp:
    case Op::expm1: return 8000;
    case Op::sqrt: return 3600;
    case Op::divide: return 250;
    case Op::add:
    case Op::subtract:
    case Op::multiply: return 60;
    default: return 20;
  }
}

class CostBackend final : public Backend {
 public:
  explicit CostBackend(ExactCost& cost) : cost_(cost) {}

  std::string description() const override { return "cost of 50 digits"; }

  std::unique_ptr<Storage> allocate(std::size_t capacity, bool /*wide*/) override {
    cost_.bytes += static_cast<double>(capacity * sizeof(Packed));
    return std::make_unique<Digits>();
  }

  void upload(std::span<const double> /*elements*/, int /*scale*/, const Tensor& to) override {
    // The numbers of one tensor differ in size by some twenty bits.
    bits(to) = to.contents() == Contents::data ? 24 + 16 : 53 + 20;
    charge(to, 10);
  }

  int download(const Tensor& from, std::span<double> elements) override {
    std::ranges::fill(elements, 0);
    charge(from, 25);
    return 0;
  }

  void map(const MapCall& call) override {
    cost_.seconds += Runs(call).seconds;
    for (const Tensor& output : call.outputs) bits(output) = all_bits;
  }

  void round_blocks(const BlockCall& call) override {
    charge(call.to, 5);
    bits(call.to) = bits(call.from);
  }

  void gemm(const GemmCall& call) override { multiply(call.a, call.b, call.out, call.k); }
  void convolve(const ConvolutionCall& call) override {
    multiply(call.a, call.b, call.out, terms_of(call));
  }

  void move(const MoveCall& call) override {
    charge(call.from, 40);
    charge(call.to, 40);
    bits(call.to) = bits(call.from);
  }

  void concatenate(const ConcatenateCall& call) override {
    charge(call.to, 5);
    bits(call.to) = all_bits;
  }

  std::optional<std::string> take_overflow() override { return std::nullopt; }

 private:
  static constexpr int all_bits = 2 * Packed::bits;

  struct Digits : Storage {
    int bits = all_bits;  // From the greatest that is set in the tensor to the least.
  };

  static int& bits(const Tensor& tensor) { return static_cast<Digits&>(tensor.storage()).bits; }

  void charge(const Tensor& tensor, double nanoseconds_each) {
    cost_.seconds += static_cast<double>(tensor.size()) * nanoseconds_each * nanosecond;
  }

  void multiply(const Tensor& a, const Tensor& b, const Tensor& out, std::size_t terms) {
    const Slicing slicing(terms);
    const int left = std::min(bits(a) / slicing.width + 1, slicing.depth);
    const int right = std::min(bits(b) / slicing.width + 1, slicing.depth);
    double pairs = 0;
    for (int i = 0; i < left; ++i) pairs += std::min(right, slicing.depth - i);
    // Each slice is cut and then packed for each product; each product is summed, and added in.
    charge(a, 3 + 4 * left + 0.5 * pairs);
    charge(b, 3 + 4 * right + 0.5 * pairs);
    charge(out, 20 + 4 * slicing.depth + pairs * (1 + 0.035 * static_cast<double>(terms)));
    bits(out) = all_bits;
  }

  ExactCost& cost_;
};

}  // namespace

Runs::Runs(const MapCall& call) {
  constexpr std::size_t piece = 256;
  const std::size_t size = call.shape.size();
  const bool by_rows = call.program.sees_rows() || Tiling(call).columns > 1;
  length = by_rows ? call.shape.columns() : std::min(piece, size);
  count = (size + length - 1) / length;
  for (const Program::Instruction& instruction : call.program.instructions()) {
    bool same = instruction.op != Op::column && instruction.op != Op::uniform;
    for (std::size_t i = 0; i < instruction.arity; ++i) {
      same = same && constant[instruction.operands.at(i)] != 0;
    }
    if (instruction.op == Op::input) {
      const auto spread =
          spread_of(call.inputs[static_cast<std::size_t>(instruction.immediate)], call.shape);
      same = spread == Spread::single || spread == Spread::column;
    }
    constant.push_back(same || is_row_op(instruction.op) ? 1 : 0);
    seconds += static_cast<double>(same ? count : size) * nanoseconds_of(instruction.op);
  }
  for (const Program::Result& result : call.program.results()) {
    seconds += static_cast<double>(size) * (result.reduction == Reduction::none ? 10 : 80);
  }
  seconds *= nanosecond;
}

}  // namespace halp::exact

std::unique_ptr<halp::Backend> halp::make_cost_backend(ExactCost& cost) {
  return std::make_unique<exact::CostBackend>(cost);
}
