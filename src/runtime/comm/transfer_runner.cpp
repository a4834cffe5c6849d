#include "runtime/comm/transfer_runner.hpp"

#include "runtime/memory.hpp"

namespace tessera::detail {
namespace {

int64_t extent_of(const std::vector<Message>& messages) {
  return messages.empty() ? 0 : messages.back().offset + messages.back().bytes;
}

}  // namespace

TransferRunner::TransferRunner(const ClientState& client, int64_t box_bytes, BufferTables& tables) : client_(client) {
  const int64_t device = client.local.begin;
  const bool through_host = client.driver->gpu_of(device) && !client.between;
  for (int slot = 0; box_bytes > 0 && slot < Transport::slots; ++slot) {
    for (Box* box : {&outboxes_.at(slot), &inboxes_.at(slot)}) {
      box->staged = allocate(client.allocator, box_bytes, device, MemoryKind::device);
      box->posted = through_host ? allocate(make_host_allocator(), box_bytes, device, MemoryKind::device) : box->staged;
      for (std::vector<std::byte*>& table : tables) {
        if (!table.empty()) table.push_back(box->staged.get());
      }
    }
  }
}

TransferRunner::~TransferRunner() {
  for (const auto* boxes : {&outboxes_, &inboxes_}) {
    for (const Box& box : *boxes) {
      if (box.posted) client_.network->keep_if_failed(box.posted);
    }
  }
}

void TransferRunner::send(const Request& request, const Transfers::Batch& batch, int slot) {
  const Box& outbox = outboxes_.at(slot);
  request.runner->move(batch.pack, *request.active, request.aside);
  if (outbox.posted != outbox.staged)
    request.runner->copy_with_host(outbox.posted.get(), outbox.staged.get(), extent_of(batch.post.sends),
                                   client_.local.begin);
  client_.transport().start(slot, batch.post, outbox.posted.get(), inboxes_.at(slot).posted.get(),
                            request.runner->stream());
}

void TransferRunner::receive(const Request& request, const Transfers::Batch& batch, int slot) {
  const Box& inbox = inboxes_.at(slot);
  client_.transport().wait(slot, request.label);
  if (inbox.posted != inbox.staged)
    request.runner->copy_with_host(inbox.staged.get(), inbox.posted.get(), extent_of(batch.post.receives),
                                   client_.local.begin);
  request.runner->move(batch.unpack, *request.active, request.aside);
}

void TransferRunner::deliver(const Request& request) {
  for (const Transfers::Phase& phase : request.transfers->phases) {
    const std::vector<Transfers::Batch>& batches = phase.batches;
    if (!batches.empty()) send(request, batches[0], 0);
    request.runner->move(phase.local, *request.active, request.aside);
    for (int n = 0; n < std::ssize(batches); ++n) {
      if (n + 1 < std::ssize(batches)) send(request, batches[n + 1], (n + 1) % Transport::slots);
      receive(request, batches[n], n % Transport::slots);
    }
  }
}

void TransferRunner::start(const Request& request) {
  request_ = request;
  delivered_ = thread_.queue()->push(*this, [](const Event& /*event*/) {}).first;
  thread_.wake();
}

void TransferRunner::join() { std::exchange(delivered_, {}).wait(); }

int64_t bytes_received(const Transfers& transfers, const std::vector<bool>& active) {
  int64_t bytes = 0;
  for (const Transfers::Phase& phase : transfers.phases) {
    for (std::size_t member = 0; member < active.size(); ++member) bytes += active[member] ? phase.received[member] : 0;
  }
  return bytes;
}

}  // namespace tessera::detail
