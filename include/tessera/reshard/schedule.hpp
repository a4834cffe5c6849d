#pragma once

#include <map>

#include <tessera/reshard/exchange.hpp>

namespace tessera {

/// One of the buffers that every device has during a reshard.
struct Slot {
  enum class Kind : std::uint8_t { source, target, scratch };
  Kind kind = Kind::source;
  std::int64_t index = 0;
  Dims shape;  ///< Of a scratch buffer, which is row-major.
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
  std::optional<Exchange> exchange;
  Slot from;
  Slot to;
  std::vector<BoxCopy> copies;
  bool operator==(const Round&) const = default;
};

/// Data movement as the runtime carries it out: rounds, one after another.
struct Schedule {
  std::vector<Round> rounds;
  Dims scratch;  ///< The elements of each scratch buffer.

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

inline std::vector<Transfer> transfers(const Round& round, Hosts hosts = {}) {
  std::vector<Transfer> found;
  if (round.exchange) {
    for (const int64_t receiver : round.exchange->to.mesh.devices()) {
      for (Piece& piece : expand(*round.exchange, receiver, hosts))
        found.push_back({receiver, round.from, round.to, std::move(piece), std::nullopt, round.exchange->reduction});
    }
  }
  const auto runs = [](const Dims& start) { return mapped(start, [](int64_t at) { return Run{at, 1}; }); };
  for (const BoxCopy& copy : round.copies) {
    found.push_back({copy.to.device,
                     copy.from.slot,
                     copy.to.slot,
                     {{copy.from.device}, copy.shape, runs(copy.to.start), runs(copy.from.start)},
                     copy.combine,
                     copy.combine.value_or(Reduction::sum)});
  }
  return found;
}

/// The transfers of a round in two phases, so that a block of an exchange enters each host once: in the second, the
/// device that fetched it passes it on.
inline std::array<std::vector<Transfer>, 2> relayed_transfers(const Round& round, Hosts hosts) {
  std::array<std::vector<Transfer>, 2> phases;
  std::map<Dims, std::size_t> fetched;
  for (Transfer& transfer : transfers(round, hosts)) {
    Piece& piece = transfer.piece;
    std::size_t first = phases[0].size();
    if (round.exchange && piece.senders.size() == 1 && hosts.of(piece.senders[0]) != hosts.of(transfer.receiver)) {
      Dims block = joined({hosts.of(transfer.receiver), piece.senders[0]}, piece.counts);
      for (const Run run : piece.from) block.insert(block.end(), {run.start, run.step});
      first = fetched.try_emplace(std::move(block), first).first->second;
    }
    const bool relayed = first < phases[0].size();
    if (relayed) {
      const Transfer& fetch = phases[0][first];
      std::tie(transfer.from, piece.senders[0], piece.from) = std::tie(fetch.to, fetch.receiver, fetch.piece.to);
    }
    phases[relayed ? 1 : 0].push_back(std::move(transfer));
  }
  return phases;
}

}  // namespace detail
}  // namespace tessera
