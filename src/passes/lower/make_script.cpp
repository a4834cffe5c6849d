#include <tessera/core/codec.hpp>

#include "passes/lower/gpu/threads.hpp"
#include "passes/lower/tiling.hpp"

namespace tessera::detail {
namespace {

/// The temporaries that only one kernel uses, and whose tiles go from one of its stages to another.
std::set<int64_t> private_to(const Item& item, const Plan& plan, const std::vector<int>& users) {
  std::set<int64_t> found;
  for (const auto& [buffer, writes] : uses_of(item)) {
    if (users[buffer] == 1 && plan.buffers[buffer].kind == Buffer::Kind::temporary) found.insert(buffer);
  }
  for (std::size_t n = 0; n < item.stages.size(); ++n) {
    for (const Access& access : accesses(item.stages[n])) {
      const auto is_tiled = [&](const Dims& loops) {
        return digit_stride(item.stages[n], *access.address, loops[n]).has_value();
      };
      if (found.contains(access.buffer) && !std::all_of(item.grid.begin(), item.grid.end(), is_tiled))
        found.erase(access.buffer);
    }
  }
  return found;
}

/// Drops the buffers that no step uses.
void renumber_buffers(Script& script) {
  const std::vector<Buffer> all = std::exchange(script.buffers, {});
  Dims numbers(all.size(), -1);
  for (std::vector<Step>& block : script.blocks) {
    for (Step& step : block) {
      for_each_buffer(step, [&](int64_t& buffer, bool /*writes*/) {
        if (numbers[buffer] < 0) {
          numbers[buffer] = std::ssize(script.buffers);
          script.buffers.push_back(all[buffer]);
        }
        buffer = numbers[buffer];
      });
    }
  }
}

}  // namespace

Lowered make_script(Plan plan, const ProcessorTraits& traits) {
  std::vector<int> users(plan.buffers.size());
  for (const std::vector<Item>& block : plan.blocks) {
    for (const Item& item : block) {
      const auto uses = uses_of(item);
      for (const auto& [buffer, writes] : std::map(uses.begin(), uses.end())) ++users[buffer];
    }
  }
  Lowered lowered;
  Script& script = lowered.script;
  std::unordered_map<std::string, int64_t> known;
  for (std::vector<Item>& block : plan.blocks) {
    script.blocks.emplace_back();
    for (Item& item : block) {
      if (auto* launch = std::get_if<Launch>(&item.step.action)) {
        KernelInfo info{.name = fmt::format("kernel{}", known.size())};
        Kernel kernel = make_kernel(item, plan, private_to(item, plan, users), traits, *launch, info);
        if (launch->product) {
          launch->buffers.push_back(std::ssize(plan.buffers));
          plan.buffers.push_back({.bytes = library_workspace_bytes(*launch->product)});
        }
        const auto [entry, added] = known.try_emplace(encoded(kernel), known.size());
        launch->kernel = entry->second;
        item.step.label = fmt::format("kernel{}: {}", launch->kernel, item.step.label);
        if (added) {
          lowered.kernels.push_back(std::move(kernel));
          script.kernels.push_back(std::move(info));
        }
        item.stages.clear();  // While they are still in the cache.
      }
      script.blocks.back().push_back(std::move(item.step));
    }
  }
  script.buffers = std::move(plan.buffers);
  script.constants = std::move(plan.constants);
  renumber_buffers(script);
  assign_buffers(script);
  return lowered;
}

}  // namespace tessera::detail
