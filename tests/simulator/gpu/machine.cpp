#include "simulator/gpu/machine.hpp"

#include <cstdio>
#include <thread>

namespace simulator {
namespace {

int64_t from_environment(const char* name, int64_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::atoll(text) : otherwise;
}

}  // namespace

std::vector<int>& current_gpus(Vendor vendor) {
  thread_local std::array<std::vector<int>, 2> stacks;
  return stacks.at(static_cast<int>(vendor));
}

Machine& machine() {
  static auto* const all = new Machine;  // Static objects may call a driver while the process ends.
  return *all;
}

Machine::Machine() {
  settings.gpus = static_cast<int>(from_environment("TESSERA_SIMULATOR_GPUS", settings.gpus));
  settings.cuda_processor = static_cast<int>(from_environment("TESSERA_SIMULATOR_SM", settings.cuda_processor));
  settings.sampled_blocks = from_environment("TESSERA_SIMULATOR_SAMPLE", settings.sampled_blocks);
  settings.prints_faults = true;
  Horizon beginning;
  beginning.advance(0, clock);
  host_horizon = std::make_shared<const Horizon>(beginning);
}

int Machine::serve_call(const char* name, const std::function<int()>& body) {
  const std::scoped_lock lock(mutex);
  ++record.driver_calls;
  if (record.calls[name]++ == settings.skip && settings.failing == name) return settings.status;
  try {
    require(is_initialised || name == std::string_view("init"), "the driver is not initialised");
    return body();
  } catch (const Fault& fault) {
    return report(name, fault);
  }
}

int Machine::serve_unseen(const std::function<void()>& body) {
  const std::scoped_lock lock(mutex);
  try {
    body();
    return status::success;
  } catch (const Fault& fault) {
    return report("the simulator", fault);
  }
}

int Machine::report(std::string_view place, const Fault& fault) {
  record.faults.push_back(formatted("{}: {}", place, fault.what()));
  if (settings.prints_faults) std::fprintf(stderr, "simulator: %s\n", record.faults.back().c_str());
  return fault.status;
}

void Machine::count_launch(const Counts& counts) {
  ++record.launches;
  if (settings.counts) record.counts.push_back(counts);
}

int Machine::current_gpu(Vendor vendor) const {
  require(!current_gpus(vendor).empty(), "no GPU is current");
  return current_gpus(vendor).back();
}

void Machine::destroy(const Object& object) {
  objects_.erase(&object);
  --record.live;
}

Stream& Machine::stream(void* handle, Vendor vendor) {
  if (handle != nullptr) return find<Stream>(handle, vendor);
  std::shared_ptr<Stream>& stream = default_streams_[current_gpu(vendor)];
  if (!stream) stream = std::make_shared<Stream>();
  stream->gpu = current_gpu(vendor);
  return *stream;
}

void Machine::wait_until(const std::function<bool()>& done) {
  while (!done()) {
    // It may be waiting for a message that another stream sends.
    for (std::size_t n = 0; n < streams.size(); ++n) {
      if (streams[n] == nullptr) continue;
      const std::shared_ptr<Stream> stream = streams[n]->shared_from_this();
      stream->advance(stream->end());
    }
    mutex.unlock();
    std::this_thread::sleep_for(std::chrono::microseconds(100));
    mutex.lock();
  }
}

int Machine::wait_for(const Stream::Mark& mark) {
  ++record.host_waits;
  wait_until([&] { return mark.stream->advance(mark.position); });
  tell_host(*mark.horizon);
  return faults[mark.stream->gpu];
}

void Machine::tell_host(const Horizon& horizon) {
  Horizon known = *host_horizon;
  known.join(horizon);
  host_horizon = std::make_shared<const Horizon>(std::move(known));
}

void reset(Settings settings) {
  take_record();
  const std::scoped_lock lock(machine().mutex);
  machine().settings = std::move(settings);
  machine().faults.clear();
  machine().known_counts.clear();
  machine().memory.peers.clear();
}

void change(const std::function<void(Settings&)>& how) {
  const std::scoped_lock lock(machine().mutex);
  how(machine().settings);
}

Record record() {
  const std::scoped_lock lock(machine().mutex);
  Record all = machine().record;
  if (!current_gpus(Vendor::cuda).empty() || !current_gpus(Vendor::hip).empty())
    all.faults.emplace_back("the thread's current GPU was not put back");
  return all;
}

Record take_record() {
  const std::scoped_lock lock(machine().mutex);
  return std::exchange(machine().record, {.live = machine().record.live});
}

}  // namespace simulator
