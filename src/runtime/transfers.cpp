#include "runtime/transfers.hpp"

#include "runtime/routes.hpp"

namespace tessera::detail {
namespace {

constexpr int64_t host_task_bytes = int64_t{128} << 10;

/// A slot's buffer, and its strides.
std::pair<int64_t, Dims> resolve(const Slot& slot, const Communication& step) {
  if (slot.kind == Slot::Kind::scratch) return {step.scratch.at(slot.index), row_major_strides(slot.shape)};
  const Stored& array = slot.kind == Slot::Kind::source ? step.sources.at(slot.index) : step.target;
  return {array.buffer, array.strides};
}

/// A transfer in buffers and bytes, with its devices still as partitions. Nothing if there is nothing to do.
std::optional<Move> move_of(const Transfer& transfer, const Communication& step) {
  const DType dtype = step.target.type.dtype();
  const Piece& piece = transfer.piece;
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
  if (in_place || product(piece.counts) == 0) return std::nullopt;
  const BlockMove whole(dtype, piece.counts, steps(piece.to, to_strides),
                        piece.senders.empty() ? steps(piece.to, to_strides) : steps(piece.from, from_strides));
  return Move{{whole, start(piece.to, to_strides), start(piece.from, from_strides)},
              transfer.receiver,
              piece.senders,
              to,
              from,
              piece.fill,
              transfer.reduction,
              transfer.onto.has_value()};
}

std::vector<Move> parts_of(const Move& whole, int64_t bytes) {
  return mapped(whole.part.move.split(bytes), [&](const BlockMove::Part& part) {
    Move move = whole;
    move.part = {part.move, whole.part.to + part.to, whole.part.from + part.from};
    return move;
  });
}

/// Gathers small moves into tasks. One that adds onto the move before it stays with that.
void make_tasks(Wave& wave) {
  int64_t pending = 0;
  for (std::size_t n = 0; n < wave.moves.size(); ++n) {
    const Move& move = wave.moves[n];
    wave.bytes += move.part.move.bytes();
    pending += move.part.move.bytes() * std::max<int64_t>(std::ssize(move.senders), 1) + 256;
    const Move* next = n + 1 < wave.moves.size() ? &wave.moves[n + 1] : nullptr;
    const bool continued = next != nullptr && next->onto && next->receiver == move.receiver && next->to == move.to &&
                           next->part.to == move.part.to;
    if (next != nullptr && (pending < host_task_bytes / 2 || continued)) continue;
    wave.task_ends.push_back(n + 1);
    pending = 0;
  }
}

class Expansion {
public:
  Expansion(const Communication& step, const Script& script, const Crew& crew, const Fleet& fleet)
      : step_(step), script_(script), crew_(crew), fleet_(fleet), on_gpu_(fleet.driver->gpu_of(fleet.local.begin)) {
    for (const int64_t partition : crew.partitions) members_.emplace(partition, members_.size());
  }

  Transfers run() {
    const Topology& topology = fleet_.topology;
    const Hosts hosts{!fleet_.network        ? limits::devices
                      : topology.hosts() > 1 ? topology.devices_per_host()
                                             : fleet_.local.size()};
    for (const Round& round : step_.schedule->rounds) {
      for (const std::vector<Transfer>& phase : relayed_transfers(round, hosts)) {
        if (!phase.empty()) add_phase(phase);
      }
    }
    return std::move(result_);
  }

private:
  int64_t process_of(int64_t member) const { return fleet_.process_of(crew_.devices[member]); }
  bool is_local(int64_t member) const { return fleet_.local.contains(crew_.devices[member]); }

  void add_phase(const std::vector<Transfer>& transfers) {
    Transfers::Phase& phase = result_.phases.emplace_back(Transfers::Phase{.received = Dims(crew_.devices.size())});
    std::vector<Move> crossing;
    for_each_index({crew_.replicas, std::ssize(transfers)}, [&](const Dims& index) {
      std::optional<Move> move = move_of(transfers[index[1]], step_);
      if (!move) return;
      const auto member = [&](int64_t partition) { return index[0] * std::ssize(members_) + members_.at(partition); };
      const int64_t receiver = move->receiver = member(move->receiver);
      const Dims& senders = move->senders = mapped(move->senders, member);
      if (is_local(receiver)) {
        const int64_t bytes = move->part.move.bytes();
        result_.bytes_touched += bytes * (std::ssize(senders) + 1);
        phase.received[receiver] +=
            bytes * (std::ssize(senders) - std::count(senders.begin(), senders.end(), receiver));
      }
      if (std::any_of(senders.begin(), senders.end(), [&](int64_t n) { return process_of(n) != process_of(receiver); }))
        crossing.push_back(*std::move(move));
      else if (is_local(receiver))
        phase.local.moves = joined(std::move(phase.local.moves), parts_of(*move, task_bytes()));
    });
    make_tasks(phase.local);
    for (const std::vector<Move>& batch : in_batches(crossing)) add_batch(phase, batch);
  }

  int64_t task_bytes() const { return on_gpu_ ? limits::elements : host_task_bytes; }

  /// Each batch has a slice of every move, so that all pairs of processes are busy throughout.
  std::vector<std::vector<Move>> in_batches(const std::vector<Move>& crossing) const {
    constexpr int64_t least_slice = 4096;
    std::map<int64_t, int64_t> blocks;
    int64_t most_blocks = 1;
    for (const Move& move : crossing) {
      for (const int64_t sender : move.senders)
        most_blocks =
            std::max({most_blocks, ++blocks[2 * process_of(sender)], ++blocks[2 * process_of(move.receiver) + 1]});
    }
    const int64_t slice = std::max((int64_t{on_gpu_ ? 16 : 1} << 20) / most_blocks, least_slice);
    std::vector<std::vector<Move>> batches;
    for (const Move& move : crossing) {
      int64_t done = 0;
      for (Move& part : parts_of(move, std::min(slice, task_bytes()))) {
        const auto batch = static_cast<std::size_t>(std::exchange(done, done + part.part.move.bytes()) / slice);
        batches.resize(std::max(batches.size(), batch + 1));
        batches[batch].push_back(std::move(part));
      }
    }
    std::erase_if(batches, [](const std::vector<Move>& batch) { return batch.empty(); });
    return batches;
  }

  void add_batch(Transfers::Phase& phase, const std::vector<Move>& moves) {
    const int64_t slot = std::ssize(phase.batches) % Transport::slots;
    const int64_t me = fleet_.network->rank();
    Routes routes(fleet_.network->size());
    for (const Move& move : moves) {
      for (const int64_t sender : move.senders) {
        if (process_of(sender) == process_of(move.receiver)) continue;
        routes.add(process_of(sender), process_of(move.receiver), move.part.move.bytes(),
                   joined({sender, move.from, move.part.from}, move.part.move.source_pattern()));
      }
    }
    Transfers::Batch& batch =
        phase.batches.emplace_back(Transfers::Batch{.post = routes.post_of(me, fleet_.transport())});

    std::map<int64_t, int64_t> written;
    std::map<int64_t, int64_t> read;
    for (const auto& [messages, next] : {std::pair(&batch.post.sends, &written), {&batch.post.receives, &read}}) {
      for (const Message& message : *messages) {
        if (message.peer != me) next->emplace(message.peer, message.offset);
        result_.bytes_posted += message.bytes;
        result_.box_bytes = std::max(result_.box_bytes, message.offset + message.bytes);
      }
    }
    // All peers of an all-gather get the same bytes, which are packed once.
    if (batch.post.pattern == Post::Pattern::all_gather) written.erase(std::next(written.begin()), written.end());

    for (const Move& move : moves) {
      const BlockMove::Part& part = move.part;
      const auto take = [&](int64_t& next) { return std::exchange(next, next + Routes::room(part.move.bytes())); };
      for (const int64_t& sender : move.senders) {
        if (is_local(move.receiver)) {
          Move& own = batch.unpack.moves.emplace_back(move);
          std::tie(own.senders, own.onto) = std::pair(Dims{sender}, move.onto || &sender != move.senders.data());
          if (is_local(sender)) continue;
          own.part = {part.move.from_dense(), part.to, take(read.at(process_of(sender)))};
          std::tie(own.senders[0], own.from) = std::pair(move.receiver, inbox_of(script_, slot));
        } else if (const auto next = written.find(process_of(move.receiver));
                   is_local(sender) && next != written.end()) {
          batch.pack.moves.push_back({{part.move.to_dense(), take(next->second), part.from},
                                      sender,
                                      {sender},
                                      outbox_of(script_, slot),
                                      move.from});
        }
      }
    }
    make_tasks(batch.pack);
    make_tasks(batch.unpack);
  }

  const Communication& step_;
  const Script& script_;
  const Crew& crew_;
  const Fleet& fleet_;
  bool on_gpu_;
  std::unordered_map<int64_t, int64_t> members_;
  Transfers result_;
};

}  // namespace

Transfers expand_transfers(const Communication& step, const Script& script, const Crew& crew, const Fleet& fleet) {
  return Expansion(step, script, crew, fleet).run();
}

}  // namespace tessera::detail
