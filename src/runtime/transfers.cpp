#include "runtime/transfers.hpp"

namespace tessera::detail {
namespace {

constexpr int64_t task_bytes = int64_t{128} << 10;
/// What is written beyond this would leave the cache before it is read.
constexpr int64_t streaming_bytes = int64_t{24} << 20;

/// A slot's buffer, and its strides.
std::pair<int64_t, Dims> resolve(const Slot& slot, const Communication& step) {
  if (slot.kind == Slot::Kind::scratch) return {step.scratch.at(slot.index), row_major_strides(slot.shape)};
  const Stored& array = slot.kind == Slot::Kind::source ? step.sources.at(slot.index) : step.target;
  return {array.buffer, array.strides};
}

}  // namespace

Transfers::Transfers(const Communication& step, const Crew& crew) {
  const DType dtype = step.target.type.dtype();
  const int64_t partitions = std::ssize(crew.partitions);
  std::unordered_map<int64_t, int64_t> members;
  for (const int64_t partition : crew.partitions) members.emplace(partition, members.size());

  for (const Round& round : step.schedule->rounds) {
    Wave& wave = waves_.emplace_back(Wave{.received = Dims(crew.devices.size())});
    const std::vector<Transfer> all = transfers(round);
    for_each_index({crew.replicas, std::ssize(all)}, [&](const Dims& index) {
      const Transfer& transfer = all[index[1]];
      const Piece& piece = transfer.piece;
      const auto member = [&](int64_t partition) { return index[0] * partitions + members.at(partition); };
      const auto [to, to_strides] = resolve(transfer.to, step);
      const auto [from, from_strides] = resolve(transfer.from, step);
      const auto start = [&](const std::vector<Run>& runs, const Dims& strides) {
        return inner_product(mapped(runs, &Run::start), strides) * element_bytes(dtype);
      };
      const auto steps = [](const std::vector<Run>& runs, Dims strides) {
        for (std::size_t d = 0; d < runs.size(); ++d) strides[d] *= runs[d].step;
        return strides;
      };
      const bool in_place = to == from && piece.senders == Dims{transfer.receiver} &&
                            start(piece.to, to_strides) == start(piece.from, from_strides) && !transfer.onto;
      if (in_place || product(piece.counts) == 0) return;
      const BlockMove whole(dtype, piece.counts, steps(piece.to, to_strides),
                            piece.senders.empty() ? steps(piece.to, to_strides) : steps(piece.from, from_strides));
      for (BlockMove::Part& part : whole.split(task_bytes)) {
        part.to += start(piece.to, to_strides);
        part.from += start(piece.from, from_strides);
        wave.moves.push_back({std::move(part), member(transfer.receiver), mapped(piece.senders, member), to, from,
                              piece.fill, transfer.reduction, transfer.onto.has_value()});
      }
      wave.bytes += whole.bytes();
      bytes_touched_ += whole.bytes() * (std::ssize(piece.senders) + 1);
      for (const int64_t sender : piece.senders)
        wave.received[member(transfer.receiver)] += sender == transfer.receiver ? 0 : whole.bytes();
    });
    int64_t pending = 0;
    for (std::size_t n = 0; n < wave.moves.size(); ++n) {
      pending += wave.moves[n].part.move.bytes() * std::max<int64_t>(std::ssize(wave.moves[n].senders), 1) + 256;
      if (pending < task_bytes / 2 && n + 1 < wave.moves.size()) continue;
      wave.task_ends.push_back(n + 1);
      pending = 0;
    }
  }
}

void Transfers::Move::run(const BufferTables& tables, bool streaming) const {
  std::byte* target = tables[receiver][to] + part.to;
  const auto source = [&](std::size_t n) { return tables[senders[n]][from] + part.from; };
  if (senders.empty()) return part.move.fill(target, fill);
  if (!onto && senders.size() == 1) return part.move.copy(target, source(0), streaming);
  if (!onto) part.move.combine(target, source(0), source(1), reduction);
  for (std::size_t n = onto ? 0 : 2; n < senders.size(); ++n) part.move.combine(target, source(n), reduction);
}

int64_t Transfers::run(Workers& workers, const BufferTables& tables, const std::vector<bool>& active) const {
  int64_t moved = 0;
  for (const Wave& wave : waves_) {
    workers.run(std::ssize(wave.task_ends), false, [&](int64_t task, int64_t /*previous*/, int64_t /*worker*/) {
      for (std::size_t n = task == 0 ? 0 : wave.task_ends[task - 1]; n < wave.task_ends[task]; ++n) {
        if (active[wave.moves[n].receiver]) wave.moves[n].run(tables, wave.bytes > streaming_bytes);
      }
    });
    for (std::size_t member = 0; member < active.size(); ++member) moved += active[member] ? wave.received[member] : 0;
  }
  return moved;
}

}  // namespace tessera::detail
