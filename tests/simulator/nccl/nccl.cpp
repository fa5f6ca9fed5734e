// The simulated libnccl, for ranks that are threads of one process. The declarations are ours.
//
// A call is work on its stream, which waits there for the other ranks' calls, as NCCL's kernels do.
// Ranks that make different calls are a violation, where NCCL would hang or give wrong results.

#include <algorithm>
#include <cstring>
#include <tuple>

#include "../cuda/driver.h"

using namespace sim;
using namespace sim::cuda;

struct ncclUniqueId {
  char internal[128];
};

namespace {

enum Result { kSuccess = 0, kCudaError = 1, kInvalidUsage = 5, kRemoteError = 6 };
enum Type { kUint8 = 1, kInt32 = 2, kUint32 = 3, kInt64 = 4, kFloat32 = 7 };
enum Operation { kSum, kProduct, kMax, kMin };
enum class Kind { all_reduce, reduce_scatter, all_gather, broadcast, transfer };

using Bytes = std::vector<std::byte>;

// What the ranks must agree on. `argument` is the operation or the root.
struct Signature {
  Kind kind;
  size_t count;
  int type, argument;

  auto fields() const { return std::tie(kind, count, type, argument); }
};

struct Meeting {
  Signature signature;
  std::map<int, Bytes> brought = {};
};

// The sender and the receiver, or twice -1 for a call of all ranks.
using Channel = std::pair<int, int>;

struct Clique {
  int size = 0;
  std::map<int, int> devices;
  std::set<int> aborted;
  std::map<std::pair<Channel, uint64_t>, std::shared_ptr<Meeting>> meetings;
  std::condition_variable changed;
};

struct Comm {
  std::shared_ptr<Clique> clique;
  std::shared_ptr<Context> context;
  int rank;
  std::map<Channel, uint64_t> calls = {};
  // Whether its work waits for a rank that has gone.
  bool is_stranded = false;
};

Handles<Comm> comms{"NCCL communicator"};
auto& cliques = immortal<std::map<std::string, std::shared_ptr<Clique>>>();
thread_local int group_depth = 0;

template <class Visit>
auto with_type(int type, Visit visit) {
  switch (type) {
    case kUint8: return visit(uint8_t{});
    case kInt32: return visit(int32_t{});
    case kUint32: return visit(uint32_t{});
    case kInt64: return visit(int64_t{});
    case kFloat32: return visit(float{});
    default: violation("data type %d is not simulated", type);
  }
}

Bytes reduced(const Meeting& meeting) {
  Bytes total = meeting.brought.at(0);
  with_type(meeting.signature.type, [&](auto zero) {
    using T = decltype(zero);
    auto* all = reinterpret_cast<T*>(total.data());
    for (const auto& [rank, bytes] : meeting.brought) {
      auto* next = reinterpret_cast<const T*>(bytes.data());
      for (size_t i = 0; rank > 0 && i < total.size() / sizeof(T); i++) {
        switch (meeting.signature.argument) {
          case kSum: all[i] += next[i]; break;
          case kProduct: all[i] *= next[i]; break;
          case kMax: all[i] = std::max(all[i], next[i]); break;
          case kMin: all[i] = std::min(all[i], next[i]); break;
          default: violation("operation %d is not simulated", meeting.signature.argument);
        }
      }
    }
  });
  return total;
}

void deliver(const Meeting& meeting, Channel channel, int rank, std::byte* to, size_t bytes) {
  auto take = [&](const Bytes& from, size_t offset) { std::memcpy(to, &from[offset], bytes); };
  switch (meeting.signature.kind) {
    case Kind::all_reduce: return take(reduced(meeting), 0);
    case Kind::reduce_scatter: return take(reduced(meeting), rank * bytes);
    case Kind::broadcast: return take(meeting.brought.at(meeting.signature.argument), 0);
    case Kind::transfer: return take(meeting.brought.at(channel.first), 0);
    case Kind::all_gather:
      for (const auto& [_, part] : meeting.brought) to = std::copy(part.begin(), part.end(), to);
  }
}

// Queues a call. A transfer has a `peer`, and only one of `from` and `to`.
int issue(const char* function, Signature signature, const void* from, void* to, void* handle,
          CUstream on, int peer = -1) {
  if (check_process()) return kCudaError;
  Entry call(function, Needs::context);
  if (call.status()) return kCudaError;
  if (int status = call.injected_failure()) return status;
  auto comm = comms[handle];
  auto stream = call.stream(on);
  const int size = comm->clique->size, rank = comm->rank;
  const bool is_transfer = signature.kind == Kind::transfer;
  SIM_REQUIRE(comm->context == call.context(), "the communicator is not of the current context");
  SIM_REQUIRE(!stream->is_capturing(), "capturing a collective is not simulated");
  SIM_REQUIRE(!is_transfer || (peer >= 0 && peer < size && peer != rank), "%d is no peer", peer);

  const size_t unit = signature.count * with_type(signature.type, [](auto it) { return sizeof it; });
  const size_t sent = !from ? 0 : signature.kind == Kind::reduce_scatter ? unit * size : unit;
  const size_t received = !to ? 0 : signature.kind == Kind::all_gather ? unit * size : unit;
  Work work;
  auto claim = [&](const void* pointer, size_t bytes, Mode mode) -> std::byte* {
    if (!bytes) return nullptr;
    Span span = kernel_span(*comm->context, address_of(pointer), bytes, mode);
    work.accesses.push_back(span.access);
    return span.data;
  };
  std::byte *source = claim(from, sent, Mode::read), *target = claim(to, received, Mode::write);

  Channel channel = !is_transfer ? Channel{-1, -1} : from ? Channel{rank, peer} : Channel{peer, rank};
  auto& meeting = comm->clique->meetings[{channel, comm->calls[channel]++}];
  if (!meeting) meeting = std::make_shared<Meeting>(Meeting{signature});
  SIM_REQUIRE(meeting->signature.fields() == signature.fields(), "the ranks make different calls");
  work.run = [=] {
    Lock lock = lock_engine();
    Clique& clique = *comm->clique;
    meeting->brought[rank] = Bytes(source, source + sent);
    clique.changed.notify_all();
    while (meeting->brought.size() < size_t(is_transfer ? 2 : size)) {
      if (clique.aborted.count(rank)) return void(meeting->brought.erase(rank));
      comm->is_stranded = !clique.aborted.empty();
      clique.changed.wait(lock);
    }
    if (target) deliver(*meeting, channel, rank, target, received);
  };
  stream->submit(std::move(work));
  return kSuccess;
}

}  // namespace

extern "C" {

const char* ncclGetErrorString(int result) {
  switch (result) {
    case kSuccess: return "success";
    case kInvalidUsage: return "the library is used wrongly";
    case kRemoteError: return "another rank has gone";
    default: return "an internal operation failed";
  }
}

int ncclGetUniqueId(ncclUniqueId* id) {
  Entry call(__func__, Needs::nothing);
  if (int status = call.injected_failure()) return status;
  std::string bytes = std::to_string(new_handle());
  bytes.resize(sizeof *id, '\xfe');
  std::memcpy(&out(id), bytes.data(), bytes.size());
  cliques[bytes] = std::make_shared<Clique>();
  return kSuccess;
}

// It waits for all the ranks, and refuses two on one device.
int ncclCommInitRank(void** handle, int size, ncclUniqueId id, int rank) {
  Entry call(__func__, Needs::context);
  auto found = cliques.find({id.internal, sizeof id});
  SIM_REQUIRE(found != cliques.end(), "the id is not one that ncclGetUniqueId gave");
  auto clique = found->second;
  SIM_REQUIRE(!clique->size || clique->size == size, "the ranks give different sizes");
  SIM_REQUIRE(rank >= 0 && rank < size && !clique->devices.count(rank), "rank %d is wrong", rank);
  clique->size = size;
  clique->devices[rank] = call.context()->ordinal;
  clique->changed.notify_all();
  clique->changed.wait(call.lock, [&] { return clique->devices.size() == size_t(size); });
  std::set<int> distinct;
  for (auto [_, device] : clique->devices) distinct.insert(device);
  if (distinct.size() < size_t(size)) return kInvalidUsage;
  out(handle) = comms.add(std::make_shared<Comm>(Comm{clique, call.context(), rank}));
  return kSuccess;
}

int ncclCommAbort(void* handle) {
  Entry call(__func__, Needs::nothing);
  auto comm = comms[handle];
  comm->clique->aborted.insert(comm->rank);
  comm->clique->changed.notify_all();
  comms.remove(handle);
  return kSuccess;
}

int ncclCommGetAsyncError(void* handle, int* result) {
  Entry call(__func__, Needs::nothing);
  out(result) = comms[handle]->is_stranded ? kRemoteError : kSuccess;
  return kSuccess;
}

int ncclGroupStart() {
  Entry call(__func__, Needs::nothing);
  group_depth++;
  return kSuccess;
}

int ncclGroupEnd() {
  Entry call(__func__, Needs::nothing);
  SIM_REQUIRE(group_depth-- > 0, "no group has been started");
  return kSuccess;
}

int ncclAllReduce(const void* from, void* to, size_t count, int type, int operation, void* comm,
                  CUstream on) {
  return issue(__func__, {Kind::all_reduce, count, type, operation}, from, to, comm, on);
}

int ncclReduceScatter(const void* from, void* to, size_t count, int type, int operation, void* comm,
                      CUstream on) {
  return issue(__func__, {Kind::reduce_scatter, count, type, operation}, from, to, comm, on);
}

int ncclAllGather(const void* from, void* to, size_t count, int type, void* comm, CUstream on) {
  return issue(__func__, {Kind::all_gather, count, type, 0}, from, to, comm, on);
}

int ncclBroadcast(const void* from, void* to, size_t count, int type, int root, void* comm,
                  CUstream on) {
  return issue(__func__, {Kind::broadcast, count, type, root}, from, to, comm, on);
}

int ncclSend(const void* from, size_t count, int type, int peer, void* comm, CUstream on) {
  return issue(__func__, {Kind::transfer, count, type, 0}, from, nullptr, comm, on, peer);
}

int ncclRecv(void* to, size_t count, int type, int peer, void* comm, CUstream on) {
  return issue(__func__, {Kind::transfer, count, type, 0}, nullptr, to, comm, on, peer);
}

}  // extern "C"
