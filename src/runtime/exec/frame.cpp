#include "runtime/exec/frame.hpp"

#include <tessera/core/codec.hpp>

#include "runtime/memory.hpp"

namespace tessera::detail {
namespace {

constexpr int64_t undecided = -1;

}  // namespace

Frame::Frame(LoadedImage& image)
    : image_(image),
      client_(*image.client),
      tables_(make_tables()),
      runner_(image.kernels->make_runner(image.assignment, tables_, client_.allocator)),
      transfer_runner_(client_, image.assignment, image.box_bytes, tables_),
      active_(image.blocks.size(), {std::vector<bool>(tables_.size(), true), image.local_members}),
      decisions_(tables_.size()) {}

BufferTables Frame::make_tables() {
  const Script& script = image_.script;
  BufferTables tables(image_.assignment.devices.size());
  for (const int64_t member : image_.local_members) {
    const int64_t device = image_.assignment.devices[member];
    std::array<std::byte*, 3> arenas{};
    for (std::size_t kind = 0; kind < arenas.size(); ++kind) {
      if (kind == 0 || script.arena_bytes[kind] > 0)
        arenas[kind] = hold(script.arena_bytes[kind], device, static_cast<MemoryKind>(kind));
    }
    for (const Buffer& buffer : script.buffers) {
      std::byte* address = nullptr;
      if (buffer.kind == Buffer::Kind::temporary) {
        address = arenas[static_cast<int>(buffer.memory)] + buffer.index;
      } else if (buffer.kind == Buffer::Kind::constant) {
        address = image_.constants.at(client_.driver->gpu_of(device))[buffer.index].get();
      } else if (const Dims& holders =
                     (buffer.kind == Buffer::Kind::argument ? image_.parameters : image_.results)[buffer.index].members;
                 holders.size() < tables.size() && !contains(holders, member) && !image_.only_communicates) {
        address = hold(buffer.bytes, device, buffer.memory);  // Kernels run on every device, with a shard or without.
      }
      tables[member].push_back(address);
    }
  }
  return tables;
}

std::byte* Frame::hold(int64_t bytes, int64_t device, MemoryKind kind) {
  return memory_.emplace_back(allocate(client_.allocator, bytes, device, kind)).get();
}

void Frame::run(const std::function<void(Runner&)>& prepare, Profile* profile, Fence* fence) {
  profile_ = profile;
  is_in_fixed_block_ = false;
  if (profile != nullptr) *profile = {.time_steps = profile->time_steps};
  try {
    // The others are told first, so that a transfer that is running aside ends too.
    sharing_faults(client_.network.get(), [&] {
      runner_->run([&] {
        prepare(*runner_);
        if (profile != nullptr && profile->time_steps) {
          runner_->finish();
          watch_ = {};
        }
        run_block(0);
        if (fence != nullptr) runner_->signal(*fence);
        else runner_->finish();
      });
    });
  } catch (...) {
    // The arrays may be freed next, so nothing may be left running.
    if (client_.between) client_.between->abandon();
    try {
      transfer_runner_.join();
      runner_->finish();
    } catch (...) {  // NOLINT(bugprone-empty-catch): the first failure is the one to report.
    }
    throw;
  }
}

void Frame::run_block(int64_t block) {
  const bool may_replay = image_.is_fixed[block] && !is_in_fixed_block_ && profile_ == nullptr &&
                          active_[block].local.size() == image_.local_members.size();
  if (!may_replay) return run_steps(block);
  is_in_fixed_block_ = true;
  runner_->replay(block, [this, block] { run_steps(block); });
  is_in_fixed_block_ = false;
}

void Frame::run_steps(int64_t block) {
  const Active& active = active_[block];
  const Prepared* aside = nullptr;
  double aside_start = 0;
  const auto join = [&] {
    if (aside == nullptr) return;
    transfer_runner_.join();
    runner_->join_aside();
    record(*std::exchange(aside, nullptr), aside_start, active);
  };
  for (const Prepared& prepared : image_.blocks[block]) {
    // This thread is the compute stream, so only the transfer stream can be behind.
    if (prepared.transfers || !prepared.step->waits.empty()) join();
    const double start = profile_ != nullptr ? watch_.seconds() : 0;
    runner_->announce(*prepared.step, prepared.runs_aside);
    if (prepared.runs_aside) {
      transfer_runner_.start({prepared.transfers.get(), prepared.step->label, runner_.get(), &active.all, true});
      std::tie(aside, aside_start) = std::pair(&prepared, start);
    } else {
      std::visit([&](const auto& action) { run_step(action, prepared, active); }, prepared.step->action);
      record(prepared, start, active);
    }
  }
  join();
}

void Frame::record(const Prepared& prepared, double start, const Active& active) {
  if (profile_ == nullptr) return;
  if (prepared.transfers) profile_->bytes_moved += bytes_received(*prepared.transfers, active.all);
  if (!profile_->time_steps || !blocks_of(*prepared.step).empty()) return;
  runner_->finish();
  profile_->steps.push_back({prepared.number, prepared.step->label, start, watch_.seconds() - start, prepared.flops,
                             prepared.bytes, prepared.step->locations});
}

void Frame::run_step(const Launch& launch, const Prepared& /*prepared*/, const Active& active) {
  runner_->launch(launch, active.local, trip_);
}

void Frame::run_step(const Copy& copy, const Prepared& /*prepared*/, const Active& active) {
  runner_->copy(copy, active.local);
}

void Frame::run_step(const Communication& /*communication*/, const Prepared& prepared, const Active& active) {
  transfer_runner_.deliver({prepared.transfers.get(), prepared.step->label, runner_.get(), &active.all});
}

CallContext Frame::context_of(const Call& call, int64_t member) const {
  const int64_t partition = image_.assignment.partitions[member % std::ssize(image_.assignment.partitions)];
  auto whole = call.whole_arrays.begin();
  const auto describe = [&](const StoredArray& array) {
    return CallBuffer{nullptr, array.type, array.strides, (whole++)->shard(partition).box};
  };
  const int64_t device = image_.assignment.devices[member];
  const auto copy = [this, device](void* to, const void* from, int64_t bytes) {
    if (bytes > 0) runner_->copy_with_host(to, from, bytes, device, /*aside=*/false);
  };
  return {device,
          nullptr,
          mapped(call.operands, describe),
          mapped(call.results, describe),
          call.attributes,
          {tables_[member][call.scratch], static_cast<std::size_t>(image_.script.buffers[call.scratch].bytes)},
          copy};
}

void Frame::run_step(const Call& call, const Prepared& prepared, const Active& active) {
  for (const int64_t member : active.local) {
    auto known = contexts_.find({prepared.number, member});
    if (known == contexts_.end()) known = contexts_.insert({{prepared.number, member}, context_of(call, member)}).first;
    for (std::size_t n = 0; n < call.operands.size(); ++n)
      known->second.operands[n].data = tables_[member][call.operands[n].buffer];
    for (std::size_t n = 0; n < call.results.size(); ++n)
      known->second.results[n].data = tables_[member][call.results[n].buffer];
  }
  runner_->call(active.local, [this, &prepared](int64_t member, void* stream) {
    CallContext& context = contexts_.at({prepared.number, member});
    context.stream = stream;
    prepared.custom(context);
  });
}

void Frame::decide(int64_t buffer, DType dtype, const Active& active, bool shared) {
  std::fill(decisions_.begin(), decisions_.end(), undecided);
  for (const int64_t member : active.local)
    runner_->copy_with_host(&(decisions_[member] = 0), tables_[member][buffer], element_bytes(dtype),
                            image_.assignment.devices[member], /*aside=*/false);
  if (!shared || !client_.network) return;
  Dims mine;
  for (const int64_t member : active.local) mine.insert(mine.end(), {member, decisions_[member]});
  for (const std::string& text :
       gather(*client_.network, encoded(mine), GatherTo::all, "deciding a loop or a branch")) {
    const auto theirs = decoded<Dims>(text);
    for (std::size_t n = 0; n + 1 < theirs.size(); n += 2) decisions_.at(theirs[n]) = theirs[n + 1];
  }
}

template <class Chooses>
bool Frame::enter(int64_t block, const Active& among, const Chooses& chooses) {
  Active& active = active_[block];
  for (std::size_t n = 0; n < decisions_.size(); ++n)
    active.all[n] = among.all[n] && decisions_[n] != undecided && chooses(decisions_[n]);
  active.local = among.local;
  std::erase_if(active.local, [&](int64_t member) { return !active.all[member]; });
  return contains(active.all, true);
}

void Frame::run_step(const CountedLoop& loop, const Prepared& /*prepared*/, const Active& active) {
  active_[loop.body] = active;
  const int64_t outer_trip = trip_;
  for (trip_ = 0; trip_ < loop.trips; ++trip_) run_block(loop.body);
  trip_ = outer_trip;
}

void Frame::run_step(const WhileLoop& loop, const Prepared& prepared, const Active& active) {
  Active& looping = active_[loop.condition] = active;
  while (true) {
    run_block(loop.condition);
    decide(loop.predicate, i1, looping, prepared.communicates);
    if (!enter(loop.body, looping, [](int64_t predicate) { return predicate != 0; })) return;
    run_block(loop.body);
    looping = active_[loop.body];
  }
}

void Frame::run_step(const Choice& choice, const Prepared& prepared, const Active& active) {
  if (choice.by_trip.empty()) decide(choice.index, i32, active, prepared.communicates);
  else std::ranges::fill(decisions_, choice.by_trip.at(trip_));
  const int64_t last = std::ssize(choice.blocks) - 1;
  for (int64_t n = 0; n <= last; ++n)
    enter(choice.blocks[n], active, [&](int64_t index) { return std::min(index, last) == n; });
  for (const int64_t block : choice.blocks) {
    if (contains(active_[block].all, true)) run_block(block);
  }
}

}  // namespace tessera::detail
