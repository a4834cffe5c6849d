#include "simulator/gpu/stream.hpp"

#include "simulator/gpu/capture.hpp"
#include "simulator/gpu/machine.hpp"

namespace simulator {

Stream::Stream() {
  std::vector<Stream*>& all = machine().streams;
  number_ = std::find(all.begin() + 1, all.end(), nullptr) - all.begin();
  require(number_ >> Stamp::stream_bits == 0, "there are too many streams");
  all.resize(std::max(all.size(), number_ + 1));
  all[number_] = this;
}

Stream::~Stream() { machine().streams[number_] = nullptr; }

void Stream::queue(Work work) {
  if (capture) capture->add_work(*this, std::move(work));
  else queued_.push_back({std::move(work), machine().host_horizon});
}

void Stream::queue(std::string name, std::function<void(const Task&)> work) {
  queue({std::move(name), [work = std::move(work)](Stream& stream) {
           work(stream.task());
           return true;
         }});
}

Stream::Mark Stream::mark() {
  if (capture) return {.position = capture->add_mark(*this), .capture = capture};
  const auto reached = std::make_shared<Horizon>();
  queue("an event", [reached](const Task& task) { *reached = task.horizon; });
  return {shared_from_this(), end(), reached};
}

void Stream::wait_for(const Mark& mark) {
  if (const std::shared_ptr<Capture> theirs = mark.capture.lock(); theirs && theirs->is_open()) {
    require(!capture || capture == theirs, "a stream waits for an event of another capture");
    capture = theirs;
    return capture->add_wait(*this, mark.position);
  }
  require(mark.stream != nullptr, "a stream waits for an event of a capture that has ended");
  require(!capture, "a stream that is captured waits for an event from outside");
  queue({"a wait", [mark](Stream& stream) {
           if (!mark.stream->advance(mark.position)) return false;
           stream.horizon_.join(*mark.horizon);
           if (const int fault = machine().faults[mark.stream->gpu]; fault != status::success)
             machine().faults[stream.gpu] = fault;
           return true;
         }});
}

void Stream::declare(std::vector<CheckedBuffer> buffers) {
  queue({"a declaration of buffers", [buffers = std::move(buffers)](Stream& stream) {
           stream.buffers_ = buffers;
           stream.task().let_buffers();
           return true;
         }});
}

void Stream::drop_work() {
  done_ = end();
  queued_.clear();
}

Task Stream::task() { return {machine().memory, machine().clock, gpu, number_, horizon_, buffers_}; }

bool Stream::advance(int64_t position) {
  Machine& all = machine();
  for (; done_ < position; ++done_) {
    if (all.settings.is_paused) return false;
    const Queued& next = queued_.front();
    horizon_.join(*next.after);
    ++all.clock;
    try {
      if (all.faults[gpu] == status::success && !next.work.run(*this)) return false;
    } catch (const Fault& fault) {
      all.faults[gpu] = all.report(next.work.name, fault);
    }
    horizon_.advance(number_, all.clock);
    queued_.pop_front();
  }
  return true;
}

}  // namespace simulator
