#include "runtime/drivers/gpu/checked_buffers.hpp"

namespace tessera::detail {
namespace {

/// Whether it may give a device less than its whole tile.
bool leaves_padding(const Communication& step, const Assignment& assignment) {
  const std::vector<Round>& rounds = step.schedule->rounds;
  if (rounds.empty() || !rounds.back().exchange) return true;
  const Tiling& tiling = rounds.back().exchange->to;
  const Dims& shape = step.target.type.shape();
  bool is_short = tiling.mesh.size() < std::ssize(assignment.partitions) || tiling.dims.size() != shape.size();
  for (std::size_t dim = 0; dim < shape.size() && !is_short; ++dim) {
    for (const Span& span : tiling.dims[dim].spans) is_short = is_short || span.range.size() < shape[dim];
  }
  return is_short;
}

}  // namespace

std::vector<CheckedBuffer> checked_buffers(const Step& step, const Script& script, const Assignment& assignment,
                                           const BufferTables& tables) {
  const auto* communication = std::get_if<Communication>(&step.action);
  std::vector<CheckedBuffer> buffers;
  for_each_buffer(step, [&](int64_t number, Access /*access*/) {
    const Buffer& buffer = script.buffers[number];
    const int64_t tenant = buffer.kind == Buffer::Kind::temporary ? number : CheckedBuffer::no_tenant;
    const bool has_padding = communication != nullptr && number == communication->target.buffer &&
                             leaves_padding(*communication, assignment);
    for (const std::vector<std::byte*>& table : tables) {
      if (number < std::ssize(table) && table[number] != nullptr)
        buffers.push_back({table[number], buffer.bytes, tenant, has_padding});
    }
  });
  return buffers;
}

}  // namespace tessera::detail
