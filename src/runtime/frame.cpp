#include "runtime/frame.hpp"

#include "runtime/drivers/host/memory.hpp"

namespace tessera::detail {
namespace {

/// Sharing a shorter step costs more than it saves.
bool runs_alone(const LoadedImage::Prepared& step) { return estimate(step) < 3000; }

}  // namespace

Frame::Frame(LoadedImage& image)
    : image_(image),
      workers_(image.host->workers),
      members_(std::ssize(image.crew.devices)),
      tables_(members_),
      active_(image.blocks.size(), std::vector<bool>(members_, true)) {
  const Script& script = image.script;
  for (int64_t member = 0; member < members_; ++member) {
    const int64_t device = image.crew.devices[member];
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
        address = image.constants[buffer.index].get();
      } else if (const Dims& holders =
                     (buffer.kind == Buffer::Kind::argument ? image.parameters : image.results)[buffer.index].members;
                 std::ssize(holders) < members_ && !contains(holders, member) && !script.kernels.empty()) {
        address = hold(buffer.bytes, device, buffer.memory);  // Kernels run on every device, with a shard or without.
      }
      tables_[member].push_back(address);
    }
  }
  int64_t scratch_bytes = 0;
  for (const KernelInfo& kernel : script.kernels) scratch_bytes = std::max(scratch_bytes, kernel.scratch_bytes);
  for (int64_t worker = 0; worker < workers_.count(); ++worker)
    scratch_.push_back(hold(scratch_bytes, image.crew.devices[0], MemoryKind::device));
}

std::byte* Frame::hold(int64_t bytes, int64_t device, MemoryKind kind) {
  return memory_.emplace_back(allocate(image_.host->allocator, bytes, device, kind)).get();
}

void Frame::run(Profile* profile) {
  profile_ = profile;
  if (profile != nullptr) {
    *profile = {.time_steps = profile->time_steps};
    watch_ = {};
  }
  run_block(0);
}

void Frame::run_block(int64_t block) {
  const std::vector<Step>& steps = image_.script.blocks[block];
  for (std::size_t n = 0; n < steps.size(); ++n) {
    const Prepared& prepared = image_.blocks[block][n];
    const bool timed = profile_ != nullptr && profile_->time_steps && blocks_of(steps[n]).empty();
    const double start = timed ? watch_.seconds() : 0;
    std::visit([&](const auto& action) { run_step(action, prepared, active_[block]); }, steps[n].action);
    if (!timed) continue;
    const double seconds = watch_.seconds() - start;
    profile_->steps.push_back({prepared.number, steps[n].label, start, seconds, prepared.flops, prepared.bytes});
  }
}

void Frame::run_step(const Launch& launch, const Prepared& prepared, const std::vector<bool>& active) {
  const int64_t tasks = image_.script.kernels[launch.kernel].tasks;
  const Dims& partitions = image_.crew.partitions;
  workers_.run(members_ * tasks, runs_alone(prepared), [&](int64_t index, int64_t previous, int64_t worker) {
    const int64_t member = index / tasks;
    const int64_t before = previous - member * tasks;
    if (!active[member]) return;
    prepared.kernel(tables_[member].data(), launch.buffers.data(), partitions[member % std::ssize(partitions)],
                    index - member * tasks, before >= 0 && before < tasks ? before : -1, scratch_[worker]);
  });
}

void Frame::run_step(const Copy& copy, const Prepared& prepared, const std::vector<bool>& active) {
  constexpr int64_t piece = int64_t{256} << 10;
  const int64_t bytes = prepared.bytes / 2 / members_;
  const int64_t tasks = ceil_div(bytes, piece);
  workers_.run(members_ * tasks, runs_alone(prepared), [&](int64_t index, int64_t /*previous*/, int64_t /*worker*/) {
    const std::vector<std::byte*>& table = tables_[index / tasks];
    const int64_t start = index % tasks * piece;
    if (active[index / tasks])
      std::memcpy(table[copy.to] + start, table[copy.from] + start, std::min(piece, bytes - start));
  });
}

void Frame::run_step(const Communication& /*communication*/, const Prepared& prepared,
                     const std::vector<bool>& active) {
  const int64_t moved = prepared.transfers ? prepared.transfers->run(workers_, tables_, active) : 0;
  if (profile_ != nullptr) profile_->bytes_moved += moved;
}

CallContext Frame::context_of(const Call& call, int64_t member) const {
  const std::vector<Buffer>& buffers = image_.script.buffers;
  const int64_t partition = image_.crew.partitions[member % std::ssize(image_.crew.partitions)];
  auto whole = call.whole_arrays.begin();
  const auto describe = [&](const Stored& array) {
    return CallBuffer{nullptr, array.type, array.strides, (whole++)->shard(partition).box};
  };
  return {image_.crew.devices[member],
          nullptr,
          mapped(call.operands, describe),
          mapped(call.results, describe),
          call.attributes,
          {tables_[member][call.scratch], static_cast<std::size_t>(buffers[call.scratch].bytes)}};
}

void Frame::run_step(const Call& call, const Prepared& prepared, const std::vector<bool>& active) {
  std::vector<CallContext>& contexts = contexts_[prepared.number];
  while (std::ssize(contexts) < members_) contexts.push_back(context_of(call, std::ssize(contexts)));
  std::mutex mutex;
  std::exception_ptr failure;
  workers_.run(members_, false, [&](int64_t member, int64_t /*previous*/, int64_t /*worker*/) {
    CallContext& context = contexts[member];
    for (std::size_t n = 0; n < call.operands.size(); ++n)
      context.operands[n].data = tables_[member][call.operands[n].buffer];
    for (std::size_t n = 0; n < call.results.size(); ++n)
      context.results[n].data = tables_[member][call.results[n].buffer];
    try {
      if (active[member]) prepared.custom(context);
    } catch (...) {
      const std::scoped_lock lock(mutex);
      failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

void Frame::run_step(const Loop& loop, const Prepared& /*prepared*/, const std::vector<bool>& active) {
  std::vector<bool>& looping = active_[loop.body];
  looping = active;
  while (true) {
    active_[loop.condition] = looping;
    run_block(loop.condition);
    for (int64_t member = 0; member < members_; ++member)
      looping[member] = looping[member] && *tables_[member][loop.predicate] != std::byte{0};
    if (!contains(looping, true)) return;
    run_block(loop.body);
  }
}

void Frame::run_step(const Choice& choice, const Prepared& /*prepared*/, const std::vector<bool>& active) {
  for (int64_t member = 0; member < members_; ++member) {
    const Bits chosen = std::min<Bits>(load_bits(i32, tables_[member][choice.index]), choice.blocks.size() - 1);
    for (std::size_t n = 0; n < choice.blocks.size(); ++n)
      active_[choice.blocks[n]][member] = active[member] && n == chosen;
  }
  for (const int64_t block : choice.blocks) {
    if (contains(active_[block], true)) run_block(block);
  }
}

}  // namespace tessera::detail
