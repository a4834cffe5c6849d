#pragma once

#include <map>

#include <tessera/reshard/exchange.hpp>

namespace tessera {

/// One of the buffers that every device has during a reshard.
struct Slot {
  enum class Kind : std::uint8_t { source, target, scratch };
  Kind kind = Kind::source;
  std::int64_t index = 0;
  Dims shape{};  ///< Of a scratch buffer, which is row-major.
  bool operator==(const Slot&) const = default;
};

/// The corner of a box in one device's buffer.
struct Place {
  std::int64_t device = 0;
  Slot slot;
  Dims start;
  bool operator==(const Place&) const = default;
};

namespace detail {

struct BoxCopy {
  Place from;
  Place to;
  Dims shape;
  std::optional<Reduction> combine;  ///< With what is there, instead of replacing it.
  bool operator==(const BoxCopy&) const = default;
};

/// Moves that may all happen at once: an exchange between two slots, or a list of copies.
struct Round {
  std::string label;
  std::optional<Exchange> exchange{};
  Slot from{};
  Slot to{};
  std::vector<BoxCopy> copies{};
  bool operator==(const Round&) const = default;
};

/// Data movement as the runtime carries it out: rounds, one after another.
struct Schedule {
  std::vector<Round> rounds{};
  Dims scratch{};  ///< The elements of each scratch buffer.

  int64_t scratch_elements() const { return std::accumulate(scratch.begin(), scratch.end(), int64_t{0}); }

  /// Scratch buffer number `index`, made large enough for `shape`.
  Slot scratch_slot(int64_t index, const Dims& shape) {
    if (index >= std::ssize(scratch)) scratch.resize(index + 1, 0);
    scratch[index] = std::max(scratch[index], product(shape));
    return {Slot::Kind::scratch, index, shape};
  }

  bool operator==(const Schedule&) const = default;
};

inline Slot source_slot(int64_t index = 0) { return {.kind = Slot::Kind::source, .index = index}; }
inline Slot target_slot() { return {.kind = Slot::Kind::target}; }

/// A block of a round, whichever way the round is described.
struct Transfer {
  int64_t receiver = 0;
  Slot from;
  Slot to;
  Piece piece;
  std::optional<Reduction> onto;  ///< Combines with what the destination holds.
  Reduction reduction = Reduction::sum;
};

/// Calls `visit(transfer, relayed)` for each block of a round, and holds no more than those of one host at a time.
/// A block of an exchange enters each host once: the device that fetched it passes it on, in a `relayed` transfer that
/// must come after all that are not.
template <class Visit>
void for_each_transfer(const Round& round, Hosts hosts, const Visit& visit) {
  Dims receivers = round.exchange ? round.exchange->to.mesh.devices() : Dims{};
  std::stable_sort(receivers.begin(), receivers.end(), [&](int64_t a, int64_t b) { return hosts.of(a) < hosts.of(b); });
  std::map<Dims, std::pair<int64_t, std::vector<Run>>> fetched;  // Who on this host has each block, and where.
  for (std::size_t n = 0; round.exchange && n < receivers.size(); ++n) {
    const int64_t receiver = receivers[n];
    if (n > 0 && hosts.of(receiver) != hosts.of(receivers[n - 1])) fetched.clear();
    for (Piece& piece : expand(*round.exchange, receiver, hosts)) {
      bool relayed = false;
      if (piece.senders.size() == 1 && hosts.of(piece.senders[0]) != hosts.of(receiver)) {
        Dims block = joined(piece.senders, piece.counts);
        for (const Run run : piece.from) block.insert(block.end(), {run.start, run.step});
        const auto [holder, is_first] = fetched.try_emplace(std::move(block), receiver, piece.to);
        relayed = !is_first;
        if (relayed) std::tie(piece.senders[0], piece.from) = holder->second;
      }
      const Slot& from = relayed ? round.to : round.from;
      visit(Transfer{receiver, from, round.to, std::move(piece), std::nullopt, round.exchange->reduction}, relayed);
    }
  }
  const auto runs = [](const Dims& start) { return mapped(start, [](int64_t at) { return Run{at, 1}; }); };
  for (const BoxCopy& copy : round.copies) {
    const Piece piece{{copy.from.device}, copy.shape, runs(copy.to.start), runs(copy.from.start)};
    const Reduction reduction = copy.combine.value_or(Reduction::sum);
    visit(Transfer{copy.to.device, copy.from.slot, copy.to.slot, piece, copy.combine, reduction}, false);
  }
}

}  // namespace detail
}  // namespace tessera
