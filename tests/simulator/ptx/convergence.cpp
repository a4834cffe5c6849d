// The order is reverse postorder, in which the blocks of a loop come before those that it exits to.

#include "simulator/ptx/kernel.hpp"

namespace simulator::ptx {
namespace {

using Flow = Instruction::Flow;
using Numbers = std::vector<std::size_t>;

struct BasicBlock {
  std::size_t begin = 0;
  std::size_t end = 0;
  bool falls_through = false;
  Numbers successors;
  Numbers predecessors;
  int loop_depth = 0;
};
using BasicBlocks = std::vector<BasicBlock>;

/// Also turns the targets of branches into numbers of blocks. The code ends with an exit.
BasicBlocks split(std::vector<Instruction>& code) {
  std::set<std::size_t> starts{0, code.size()};
  for (std::size_t n = 0; n < code.size(); ++n) {
    if (code[n].flow == Flow::branch) starts.insert(code[n].target);
    if (code[n].flow == Flow::branch || code[n].flow == Flow::exit) starts.insert(n + 1);
  }
  const Numbers borders(starts.begin(), starts.end());
  BasicBlocks blocks(borders.size() - 1);
  for (std::size_t n = 0; n < blocks.size(); ++n) {
    BasicBlock& block = blocks[n];
    block.begin = borders[n];
    block.end = borders[n + 1];
    Instruction& last = code[block.end - 1];
    block.falls_through = last.guard || (last.flow != Flow::branch && last.flow != Flow::exit);
    if (last.flow == Flow::branch) {
      last.target = std::lower_bound(borders.begin(), borders.end(), last.target) - borders.begin();
      block.successors.push_back(last.target);
    }
    if (block.falls_through) block.successors.push_back(n + 1);
    for (const std::size_t next : block.successors) blocks[next].predecessors.push_back(n);
  }
  return blocks;
}

Numbers reverse_postorder(const BasicBlocks& blocks) {
  Numbers order;
  std::vector<bool> is_seen(blocks.size());
  is_seen[0] = true;
  for (Numbers path{0}; !path.empty();) {
    const Numbers& successors = blocks[path.back()].successors;
    const auto next = std::find_if(successors.begin(), successors.end(), [&](std::size_t n) { return !is_seen[n]; });
    if (next != successors.end()) {
      is_seen[*next] = true;
      path.push_back(*next);
    } else {
      order.push_back(path.back());
      path.pop_back();
    }
  }
  std::reverse(order.begin(), order.end());
  return order;
}

/// A loop is its header, and the later blocks from which a branch back to that can be reached.
void find_loop_depths(BasicBlocks& blocks) {
  const Numbers order = reverse_postorder(blocks);
  Numbers ranks(blocks.size());
  for (std::size_t n = 0; n < order.size(); ++n) ranks[order[n]] = n;
  for (const std::size_t header : order) {
    std::set<std::size_t> loop;
    for (Numbers todo = blocks[header].predecessors; !todo.empty();) {
      const std::size_t block = todo.back();
      todo.pop_back();
      if (ranks[block] < ranks[header] || !loop.insert(block).second || block == header) continue;
      todo.insert(todo.end(), blocks[block].predecessors.begin(), blocks[block].predecessors.end());
    }
    for (const std::size_t block : loop) ++blocks[block].loop_depth;
  }
}

}  // namespace

void order_for_convergence(std::vector<Instruction>& code) {
  BasicBlocks blocks = split(code);
  find_loop_depths(blocks);
  // What is visited first comes last.
  for (BasicBlock& block : blocks) {
    Numbers& next = block.successors;
    if (next.size() == 2 && blocks[next[1]].loop_depth < blocks[next[0]].loop_depth) std::swap(next[0], next[1]);
  }
  const Numbers order = reverse_postorder(blocks);

  std::vector<Instruction> ordered;
  Numbers starts(blocks.size());
  for (std::size_t n = 0; n < order.size(); ++n) {
    const BasicBlock& block = blocks[order[n]];
    starts[order[n]] = ordered.size();
    std::move(&code[block.begin], code.data() + block.end, std::back_inserter(ordered));
    const bool is_followed = n + 1 < order.size() && order[n + 1] == order[n] + 1;
    if (block.falls_through && !is_followed)
      ordered.push_back({.flow = Flow::branch, .target = order[n] + 1, .is_counted = false});
  }
  for (Instruction& instruction : ordered) {
    if (instruction.flow == Flow::branch) instruction.target = starts[instruction.target];
  }
  code = std::move(ordered);
}

}  // namespace simulator::ptx
