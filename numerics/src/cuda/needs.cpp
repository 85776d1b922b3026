#include "cuda/needs.hpp"

#include <bit>

namespace halp::cuda {
namespace {

const void* start_of(const View& view) {
  return static_cast<const std::byte*>(view.first) - view.offset * size_of(view.carrier);
}

std::size_t turns_over(Index rows, Index length) {
  return ceil_div(rows * ceil_div(length, lanes), max_threads);
}

class Finder {
 public:
  explicit Finder(Needs& needs) : needs_(needs) {}

  void operator()(const Interpret& call) const {
    for (const Interpret::Input& input : std::span(call.inputs(), call.input_count)) {
      reads(start_of(input.view()));
    }
    for (const Interpret::Output& output : std::span(call.outputs(), call.output_count)) {
      writes(output.staged != nullptr ? output.staged : start_of(output.store.to));
      writes(output.largest);
    }
    writes(call.went_wide);
    writes(call.registers.spill);
    // An instruction waits only for shared memory, which is some 16 times nearer.
    needs_.turns += std::size_t{ceil_div(call.size, call.tile)} *
                    ceil_div(call.step_count + call.output_count, 16);
  }
  void operator()(const Settle& call) const {
    reads(call.staged);
    reads(call.wide);
    reads(call.largest);
    writes(start_of(call.store.to));
    needs_.turns += turns_over(1, ceil_div(call.size, 2));
  }
  void operator()(const SumBands& call) const {
    reads(call.staged);
    reads(call.wide);
    writes(call.places.spill);
    writes(call.sums);
    needs_.turns += 1 + ceil_div(call.size, call.tile) / 4;
    needs_.follows = call.follows;
  }
  void operator()(const AddBands& call) const {
    (*this)(call.settle);
    writes(call.sums);
    writes(call.settle.largest);
    needs_.turns +=
        std::size_t{ceil_div(call.bands, call.rows)} * ceil_div(call.settle.size, call.columns);
  }
  void operator()(const CopyRows& call) const {
    reads(start_of(call.from));
    writes(start_of(call.to));
    needs_.turns += turns_over(call.to_rows.count(), call.length);
  }
  void operator()(const Join& call) const {
    for (const Join::Part& part : std::span(call.parts(), call.count)) {
      reads(start_of(part.view));
      needs_.turns += turns_over(call.rows, part.width);
    }
    touch(call.common_scale, call.survey);
    writes(start_of(call.to));
  }
  void operator()(const AddScales& call) const {
    reads(start_of(call.a));
    reads(start_of(call.b));
    writes(start_of(call.out));
  }
  void operator()(const MergeRuns& call) const {
    reads(call.from != nullptr ? call.from : start_of(call.indices));
    writes(call.to);
    // The keys of a search lie together, so most of its loads are from the cache.
    needs_.turns +=
        std::size_t{ceil_div(call.count, max_threads)} * (1 + std::bit_width(call.run) / 8);
  }

 private:
  void touch(const void* memory, bool changes) const {
    if (memory != nullptr) needs_.accesses.push_back({memory, changes});
  }
  void reads(const void* memory) const { touch(memory, false); }
  void writes(const void* memory) const { touch(memory, true); }

  Needs& needs_;
};

}  // namespace

void find_needs(const JobHeader& job, Needs& needs) {
  needs.accesses.clear();
  needs.turns = 1;
  needs.follows = false;
  with_arguments(job, Finder(needs));
}

}  // namespace halp::cuda
