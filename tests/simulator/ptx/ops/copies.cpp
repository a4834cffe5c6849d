// Asynchronous copies to shared memory.

#include "simulator/ptx/ops/access.hpp"

namespace simulator::ptx {
namespace {

using How = Stamp::How;

/// One lane's `cp.async`. Of its `bytes`, those beyond `read_bytes` become zero.
struct AsyncCopy {
  Address to;
  Address from;
  int bytes;
  int read_bytes;
  int thread;
  Time issued;

  /// Checks the source, and keeps everybody from the target.
  void start(Block& block) const {
    require(read_bytes >= 0 && read_bytes <= bytes, "cp.async reads more than it copies");
    if (read_bytes > 0 && from % bytes != 0)
      block.spaces.refuse(status::misaligned_address, "a misaligned cp.async", from);
    read(block, nullptr);
    block.spaces.access(to, bytes, Use::write, block.order.stamp(thread, How::async_copy_in_flight));
  }

  void complete(Block& block) const {
    const Spaces::Place target = block.spaces.find(to, bytes, thread);
    for (Cell& cell : target.cells) cell.write = block.order.stamp(thread, How::async_copy);
    std::fill_n(target.data, bytes, std::byte{});
    read(block, target.data);
  }

  void read(Block& block, std::byte* into) const {
    for (int done = 0; done < read_bytes;) {
      const auto length = static_cast<int>(std::bit_floor(static_cast<unsigned>(read_bytes - done)));
      for (const Cell& cell : block.spaces.find(from + done, length, thread).cells) {
        if (cell.write.time > issued)
          block.spaces.refuse(status::launch_failed, "a race of a write with a cp.async that nobody had waited for",
                              from);
      }
      const std::byte* data =
          block.spaces.access(from + done, length, Use::read, block.order.stamp(thread, How::plain));
      if (into != nullptr) std::copy_n(data, length, into + done);
      done += length;
    }
  }
};

Instruction start_copy(Line& line) {
  const Pointer to = line.pointer(0, line.take_shared_space());
  const Pointer from = line.pointer(1, false);
  const auto bytes = static_cast<int>(line.integer(2));
  line.need(to.is_shared && line.take("global") && (bytes == 16 || (line.has("ca") && (bytes == 4 || bytes == 8))));
  take_cache_hints(line);
  // A fourth operand is how many bytes to read, or a predicate that says to read none.
  const Reg extra = line.reg(line.size() > 3 ? 3 : 2);
  const auto read_bytes = [=, is_predicate = line.size() > 3 && line.operand(3).is_predicate](Bits value) {
    if (!is_predicate) return static_cast<int>(value);
    return (value & 1) != 0 ? 0 : bytes;
  };
  return {[=](Warp& warp, Mask lanes) {
    Addresses targets;
    Addresses sources;
    Mask reading = 0;
    const Time issued = warp.block.order.tick();
    warp.for_each(lanes, [&](int lane) {
      targets[lane] = to.generic(warp[to.base][lane]);
      sources[lane] = from.generic(warp[from.base][lane]);
      const int length = read_bytes(warp[extra][lane]);
      const AsyncCopy copy{targets[lane], sources[lane], bytes, length, warp.thread(lane), issued};
      copy.start(warp.block);
      warp.copies[lane].add([copy, &block = warp.block] { copy.complete(block); });
      reading |= Mask{copy.read_bytes > 0} << lane;
    });
    warp.block.order.tick();
    warp.block.count(sources, reading, bytes, Use::read);
    warp.block.count(targets, lanes, bytes, Use::write);
  }};
}

Instruction copy(Line& line) {
  line.need(line.take("async"));
  const std::string_view control = line.take_one_of({"commit_group", "wait_group", "wait_all"});
  if (control.empty()) return start_copy(line);
  const bool commits = control != "wait_group";
  const bool waits = control != "commit_group";
  const int64_t allowed = commits ? 0 : line.integer(0);
  return {[=](Warp& warp, Mask lanes) {
    warp.for_each(lanes, [&](int lane) {
      if (commits) warp.copies[lane].commit();
      if (waits) warp.copies[lane].wait(allowed);
    });
  }};
}

}  // namespace

Decoders copy_ops() { return {{"cp", copy}}; }

}  // namespace simulator::ptx
