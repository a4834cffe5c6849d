#include "runtime/drivers/gpu/kernels.hpp"

namespace tessera::detail {

GpuKernels::GpuKernels(const Cards& owner, const Script& loaded) : cards(owner), script(loaded) {
  if (script.kernels.empty()) return;
  modules_ = mapped(cards.all, [&](const Card& card) { return card.gpu->load(script.code); });
  for (const KernelInfo& info : script.kernels) {
    const auto property = [&](const char* name, int64_t otherwise) {
      return info.properties.contains(name) ? info.properties.at(name) : otherwise;
    };
    Loaded kernel{.rows = property("grid_rows", 1),
                  .threads = info.properties.at("threads"),
                  .shared_bytes = property("dynamic_shared_bytes", 0),
                  .starts_early = property("starts_early", 0) != 0};
    kernel.blocks = ceil_div(info.tasks, kernel.rows);
    for (std::size_t card = 0; card < modules_.size(); ++card) {
      void* function = kernel.functions.emplace_back(modules_[card]->function(info.name));
      if (kernel.shared_bytes > 0) cards.all[card].gpu->allow_shared_memory(function, kernel.shared_bytes);
    }
    kernels.push_back(std::move(kernel));
  }
}

void GpuKernels::prepare(std::span<const MoveSet* const> sets, const Assignment& assignment, const Upload& upload) {
  const auto card_of = [&](int64_t member) { return cards.number_of(assignment.devices[member]); };
  std::map<int64_t, std::string> tables;
  for (const MoveSet* set : sets) {
    Moves& planned = moves[set] = {plan_move_launches(*set, tables), set->shares_boxes};
    for (const MoveLaunch& launch : planned.launches) {
      for (const auto& [member, buffer] : launch.buffers)
        planned.crosses_cards = planned.crosses_cards || card_of(member) != card_of(launch.receiver);
    }
  }
  for (const auto& [member, table] : tables) tables_of_moves[member] = upload(table, assignment.devices[member]);
}

std::unique_ptr<Kernels> load_gpu_kernels(const Cards& cards, const Script& script) {
  return std::make_unique<GpuKernels>(cards, script);
}

}  // namespace tessera::detail
