// Streams, which execute work later and on a thread of their own; events; and graph capture.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <thread>
#include <vector>

#include "order.h"

namespace sim {

using Clock = std::chrono::steady_clock;

struct Work {
  // Runs without the lock.
  std::function<void()> run;
  std::vector<Access> accesses = {};
  // Whether it is the caller's code, which thereby learns that all earlier work is done.
  bool is_callback = false;
  // Whether it is a launch of the caller's own kernel, which a graph may let the caller update.
  bool is_launch = false;
};

struct Graph {
  std::shared_ptr<Context> context;
  std::vector<Work> nodes = {};
  // Launches of one graph never overlap.
  Frontier last_launch = {};
  // For an executable graph that can be updated, the graph that it was instantiated from.
  std::weak_ptr<Graph> source = {};
};

// Which threads a capture keeps from calls that could not be captured.
enum class CaptureMode { global, thread_local_, relaxed };

struct Event {
  std::shared_ptr<Context> context;
  bool timed;
  // As the vendor defines them.
  unsigned flags = 0;
  Frontier work = {};
  // Null until it is recorded, and filled when the stream gets there.
  std::shared_ptr<Clock::time_point> time = nullptr;
  // The capture in which it was last recorded, if it was.
  std::shared_ptr<Graph> capture = nullptr;
};

class Stream : public std::enable_shared_from_this<Stream> {
 public:
  static std::shared_ptr<Stream> create(std::shared_ptr<Context> context);
  // Work already queued still runs.
  void close();

  const std::shared_ptr<Context>& context() const { return timeline_->context; }
  // The status of its kernel that failed, if one has.
  int& fault() { return timeline_->fault; }
  // All that has been queued. A capturing stream cannot be asked.
  const Frontier& frontier() const;

  void submit(Work work);
  void follow(const Frontier& work);
  void record(Event& event);
  void wait_for(const Event& event);
  void launch(Graph& graph);

  bool is_capturing() const { return capture_ != nullptr; }
  const std::shared_ptr<Graph>& capture() const { return capture_; }
  void begin_capture(CaptureMode mode);
  std::shared_ptr<Graph> end_capture();

  // Stands before each call that captures forbid, such as allocating and waiting.
  static void check_unsafe_call();
  // All that has been queued in a context, on closed streams too.
  static Frontier frontier_of(const Context& context);
  // The same, passing over captures.
  static Frontier queued_in(const Context& context);

 private:
  struct Queued {
    Work work;
    Frontier after;
    Clock::time_point not_before;
  };

  void serve();

  std::shared_ptr<Timeline> timeline_ = std::make_shared<Timeline>();
  Frontier frontier_;
  std::deque<Queued> queue_;
  std::condition_variable changed_;
  bool served_ = false, closed_ = false;

  std::shared_ptr<Graph> capture_;
  CaptureMode capture_mode_ = CaptureMode::global;
  std::thread::id capture_thread_;
};

// Says that the work which the calling thread is executing has failed.
void fail_running_work(int status);

// Stands before destroying a graph, for vendors that do not let a launch outlive it.
void check_idle(const Graph& graph);
// The work that the host can ask about.
const Frontier& work_of(const Event& event);
// The time from one event to another, or nothing until both are done.
std::optional<Clock::duration> elapsed(const Event& start, const Event& end);
// Both tell the host of the work that is done.
bool poll(const Frontier& work);
void await(Lock& lock, Frontier work);

}  // namespace sim
