#include "runtime/courier.hpp"

#include "runtime/memory.hpp"

namespace tessera::detail {
namespace {

int64_t extent_of(const std::vector<Message>& messages) {
  return messages.empty() ? 0 : messages.back().offset + messages.back().bytes;
}

}  // namespace

Courier::Courier(const Fleet& fleet, int64_t box_bytes, BufferTables& tables) : fleet_(fleet) {
  const int64_t device = fleet.local.begin;
  const bool through_host = fleet.driver->gpu_of(device) && !fleet.between;
  for (int slot = 0; box_bytes > 0 && slot < Transport::slots; ++slot) {
    for (Box* box : {&outboxes_.at(slot), &inboxes_.at(slot)}) {
      box->staged = allocate(fleet.allocator, box_bytes, device, MemoryKind::device);
      box->posted = through_host ? allocate(make_host_allocator(), box_bytes, device, MemoryKind::device) : box->staged;
      for (std::vector<std::byte*>& table : tables) {
        if (!table.empty()) table.push_back(box->staged.get());
      }
    }
  }
}

Courier::~Courier() {
  for (const auto* boxes : {&outboxes_, &inboxes_}) {
    for (const Box& box : *boxes) {
      if (box.posted) fleet_.network->keep_if_failed(box.posted);
    }
  }
}

void Courier::send(const Errand& errand, const Transfers::Batch& batch, int slot) {
  const Box& outbox = outboxes_.at(slot);
  errand.runner->move(batch.pack, *errand.active, errand.aside);
  if (outbox.posted != outbox.staged)
    errand.runner->copy_with_host(outbox.posted.get(), outbox.staged.get(), extent_of(batch.post.sends),
                                  fleet_.local.begin);
  fleet_.transport().start(slot, batch.post, outbox.posted.get(), inboxes_.at(slot).posted.get(),
                           errand.runner->stream());
}

void Courier::receive(const Errand& errand, const Transfers::Batch& batch, int slot) {
  const Box& inbox = inboxes_.at(slot);
  fleet_.transport().wait(slot, errand.label);
  if (inbox.posted != inbox.staged)
    errand.runner->copy_with_host(inbox.staged.get(), inbox.posted.get(), extent_of(batch.post.receives),
                                  fleet_.local.begin);
  errand.runner->move(batch.unpack, *errand.active, errand.aside);
}

void Courier::deliver(const Errand& errand) {
  for (const Transfers::Phase& phase : errand.transfers->phases) {
    const std::vector<Transfers::Batch>& batches = phase.batches;
    if (!batches.empty()) send(errand, batches[0], 0);
    errand.runner->move(phase.local, *errand.active, errand.aside);
    for (int n = 0; n < std::ssize(batches); ++n) {
      if (n + 1 < std::ssize(batches)) send(errand, batches[n + 1], (n + 1) % Transport::slots);
      receive(errand, batches[n], n % Transport::slots);
    }
  }
}

void Courier::start(const Errand& errand) {
  errand_ = errand;
  delivered_ = thread_.queue()->push(*this, [](const Event& /*event*/) {}).first;
  thread_.wake();
}

void Courier::join() { std::exchange(delivered_, {}).wait(); }

int64_t bytes_received(const Transfers& transfers, const std::vector<bool>& active) {
  int64_t bytes = 0;
  for (const Transfers::Phase& phase : transfers.phases) {
    for (std::size_t member = 0; member < active.size(); ++member) bytes += active[member] ? phase.received[member] : 0;
  }
  return bytes;
}

}  // namespace tessera::detail
