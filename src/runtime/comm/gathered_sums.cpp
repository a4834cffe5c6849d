#include "runtime/comm/gathered_sums.hpp"

#include <map>

namespace tessera::detail {
namespace {

std::vector<Transfer> transfers_of(const Round& round) {
  std::vector<Transfer> all;
  for_each_transfer(round, Hosts{}, [&](const Transfer& transfer, bool /*relayed*/) { all.push_back(transfer); });
  return all;
}

bool reduces_and_gathers(const Schedule& schedule, int64_t most_terms) {
  const std::vector<Round>& rounds = schedule.rounds;
  if (rounds.size() != 2 || rounds[1].from != rounds[0].to) return false;
  const std::optional<Exchange>& first = rounds[0].exchange;
  const std::optional<Exchange>& second = rounds[1].exchange;
  if (!first || !second || !second->reduced.empty()) return false;
  return !first->reduced.empty() && parts(first->reduced) <= most_terms;
}

/// Nothing unless each of the `gathers` takes all of the sum to the same place, as one does on its own device.
std::optional<GatheredSum> gathered(const Transfer& sum, const std::vector<Transfer>& gathers) {
  const Dims receivers = mapped(gathers, &Transfer::receiver);
  const auto takes_all = [&](const Transfer& gather) {
    const Piece& piece = gather.piece;
    return piece.counts == sum.piece.counts && piece.from == sum.piece.to && piece.to == gathers[0].piece.to;
  };
  if (!contains(receivers, sum.receiver) || !std::ranges::all_of(gathers, takes_all)) return std::nullopt;
  GatheredSum result{sum, without(receivers, {sum.receiver})};
  result.transfer.to = gathers[0].to;
  result.transfer.piece.to = gathers[0].piece.to;
  return result;
}

}  // namespace

std::optional<std::vector<GatheredSum>> as_gathered_sums(const Schedule& schedule, int64_t most_devices) {
  if (!reduces_and_gathers(schedule, most_devices)) return std::nullopt;
  std::map<Dims, std::vector<Transfer>> gathers;  // By their senders.
  for (const Transfer& gather : transfers_of(schedule.rounds[1])) gathers[gather.piece.senders].push_back(gather);

  std::vector<GatheredSum> all;
  for (const Transfer& sum : transfers_of(schedule.rounds[0])) {
    const auto own = gathers.extract({sum.receiver});
    if (!own || std::ssize(own.mapped()) > most_devices) return std::nullopt;
    std::optional<GatheredSum> next = gathered(sum, own.mapped());
    if (!next) return std::nullopt;
    all.push_back(std::move(*next));
  }
  return gathers.empty() ? std::optional(std::move(all)) : std::nullopt;
}

}  // namespace tessera::detail
