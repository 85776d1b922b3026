#include "graph/fusion.hpp"

#include <algorithm>
#include <bit>
#include <set>

namespace halp::graph {
namespace {

using Kind = Operation::Kind;

/// A delta program takes a centre and a delta for each input, and a few cached centres.
constexpr std::size_t most_inputs = 20;
constexpr std::size_t most_cost = Program::max_instructions - 3 * most_inputs;
/// A value that several operations use is stored if computing it again would read more tensors of
/// its own size than this. So the state of a recurrence is stored at each step.
constexpr std::size_t most_tensors_reread = 2;

}  // namespace

struct Fusion::Group {
  std::map<std::size_t, Node> functions;  // By id, so each comes after its operands.
  std::map<std::size_t, Node> inputs;
  std::set<std::size_t> widths;  // Of the rows that the functions read.
  std::size_t cost = 0;
};

Fusion::Fusion(Graph& graph, const Nodes& results) : stored_(graph.size()) {
  std::vector<bool> needed(graph.size());
  std::vector<std::size_t> users(graph.size());
  for (const Node& result : results) needed[result.id()] = stored_[result.id()] = true;
  for (std::size_t id = graph.size(); id-- > 0;) {
    const Node y = graph[id];
    if (!needed[id] && y->kind != Kind::effect) continue;
    if (y->kind != Kind::function) stored_[id] = true;
    for (auto x = y->operands.begin(); x != y->operands.end(); ++x) {
      const auto is_same = [&](const Node& other) { return other.id() == x->id(); };
      if (std::any_of(y->operands.begin(), x, is_same)) continue;
      needed[x->id()] = true;
      users[x->id()] += (*x)->role == y->role ? 1 : 0;
      if (!is_fused(y) || (*x)->layer != y->layer) stored_[x->id()] = true;
    }
  }
  for (std::size_t id = 0; id < graph.size(); ++id) {
    const Node y = graph[id];
    if (!needed[id] || !is_fused(y)) continue;
    split_to_fit(y);
    if (users[id] < 2 || stored_[id]) continue;
    const Group group = group_of(y);
    const auto is_whole = [&](const auto& input) { return input.second.size() == y.size(); };
    stored_[id] =
        std::ranges::count_if(group.inputs, is_whole) > std::ptrdiff_t{most_tensors_reread};
  }
}

Fusion::Group Fusion::group_of(const Node& root) const {
  Group group;
  for (Nodes pending{root}; !pending.empty();) {
    const Node y = pending.back();
    pending.pop_back();
    if (y->function != nullptr) {
      if (!group.functions.emplace(y.id(), y).second) continue;
      group.cost += y->function->cost;
      if (y->function->reads_row()) group.widths.insert(y->operands[0].dims().back());
    }
    for (const Node& x : y->operands) {
      if (x->number) {
        ++group.cost;
      } else if (stored_[x.id()]) {
        group.inputs.emplace(x.id(), x);
      } else {
        pending.push_back(x);
      }
    }
  }
  return group;
}

// Stores operands, the costliest first, until the rest make one program over one shape.
void Fusion::split_to_fit(const Node& root) {
  const auto fits = [&](const Group& group) {
    if (group.cost > most_cost || group.inputs.size() > most_inputs) return false;
    if (group.widths.size() != 1) return group.widths.empty();
    const std::size_t width = *group.widths.begin();
    if (root->kind == Kind::function) return root.dims().back() == width || root.dims().back() == 1;
    const Node& terms = root->operands[0];
    return terms.dims().back() == width &&
           (root->kind == Kind::total || root->split + 1 == terms.rank());
  };
  while (!fits(group_of(root))) {
    const auto merit = [&](const Node& x) {
      return std::tuple(!stored_[x.id()], !x->masked, stored_[x.id()] ? 0 : group_of(x).cost);
    };
    stored_[std::ranges::max(root->operands, {}, merit).id()] = true;
  }
}

Fused Fusion::fuse(const Node& root) {
  const Group group = group_of(root);
  Fused fused;
  fused.domain = root->kind == Kind::function ? root.dims() : root->operands[0].dims();
  if (root->kind == Kind::column_sums) fused.split = root->split;
  if (!group.widths.empty()) {
    fused.domain.back() = *group.widths.begin();
    fused.split = fused.domain.size() - 1;
  }

  // The kernel's values are its inputs and then its instructions.
  std::map<std::size_t, std::uint64_t> positions;
  for (const auto& [id, x] : group.inputs) {
    positions[id] = fused.inputs.size();
    fused.inputs.push_back(x);
  }
  const std::size_t inputs = fused.inputs.size();
  std::vector<Instruction> code;
  const auto position_of = [&](const Node& x) {
    if (!x->number) return positions.at(x.id());
    code.push_back({nullptr, {std::bit_cast<std::uint64_t>(*x->number)}});
    return std::uint64_t{inputs + code.size() - 1};
  };
  for (const auto& [id, y] : group.functions) {
    Instruction instruction{y->function, {}};
    for (const Node& x : y->operands) instruction.second.push_back(position_of(x));
    positions[id] = inputs + code.size();
    code.push_back(std::move(instruction));
  }
  const std::size_t result = position_of(root->kind == Kind::function ? root : root->operands[0]);

  const auto body = [code, result, kind = root->kind]<class X>(Kernel::Body<X> Function::*form) {
    return Kernel::Body<X>([=](std::span<const X> given) {
      std::vector<X> values(given.begin(), given.end());
      for (const auto& [function, words] : code) {
        std::vector<X> operands;
        for (std::size_t i = 0; function != nullptr && i < words.size(); ++i) {
          operands.push_back(values[words[i]]);
        }
        values.push_back(function != nullptr ? (function->*form)(operands)[0]
                                             : X(std::bit_cast<double>(words[0])));
      }
      if (kind == Kind::function) return std::vector{values[result]};
      return std::vector{kind == Kind::total ? total(values[result]) : column_sums(values[result])};
    });
  };
  auto& kernel = kernels_[{root->kind, inputs, code}];
  if (!kernel)
    kernel = std::make_shared<Kernel>(inputs, body(&Function::value), body(&Function::delta));
  fused.kernel = kernel;
  return fused;
}

}  // namespace halp::graph
