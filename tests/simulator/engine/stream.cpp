#include "stream.h"

#include <random>
#include <utility>

namespace sim {
namespace {

using namespace std::chrono_literals;

struct Streams {
  // Those that are open, or have work that the host has not seen finish.
  std::set<std::shared_ptr<Stream>> known;
  std::set<const Stream*> capturing;
  std::condition_variable progress;
  bool held = false;
  bool is_dry = setting("COMPNODE_SIM_DRY").value_or(0);
  long long seed = setting("COMPNODE_SIM_DELAY_SEED").value_or(-1);
  std::mt19937 random{static_cast<unsigned>(seed)};
};

Streams& streams() { return immortal<Streams>(); }

thread_local Timeline* served_timeline = nullptr;

// Nothing runs at once, so that a host that does not wait finds no result. With a seed, streams
// also overtake each other at random.
Clock::duration latency() {
  auto& random = streams().random;
  bool is_late = streams().seed >= 0 && random() % 4 == 0;
  return 100us + std::chrono::microseconds(is_late ? random() % 4000 : 0);
}

}  // namespace

std::shared_ptr<Stream> Stream::create(std::shared_ptr<Context> context) {
  auto& known = streams().known;
  for (auto it = known.begin(); it != known.end();) {
    const Timeline& timeline = *(*it)->timeline_;
    it = (*it)->closed_ && timeline.observed == timeline.queued ? known.erase(it) : std::next(it);
  }
  auto stream = std::make_shared<Stream>();
  stream->timeline_->context = std::move(context);
  known.insert(stream);
  return stream;
}

void Stream::close() {
  SIM_REQUIRE(!capture_ || timeline_->is_halted(), "the stream is still capturing");
  if (capture_) end_capture();
  closed_ = true;
  changed_.notify_one();
}

const Frontier& Stream::frontier() const {
  SIM_REQUIRE(!capture_, "a capturing stream cannot be awaited or queried");
  return frontier_;
}

void Stream::submit(Work work) {
  if (capture_) {
    capture_->nodes.push_back(std::move(work));
    return;
  }
  Frontier after = frontier_;
  frontier_.add(timeline_, ++timeline_->queued);
  for (const Access& it : work.accesses) {
    it.resource->use(timeline_, frontier_, it.begin, it.end, it.mode);
  }
  queue_.push_back({std::move(work), std::move(after), Clock::now() + latency()});
  if (!std::exchange(served_, true)) std::thread(&Stream::serve, shared_from_this()).detach();
  changed_.notify_one();
}

void Stream::follow(const Frontier& work) { frontier_.add(work); }

void Stream::record(Event& event) {
  SIM_REQUIRE(event.context == context(), "the event and the stream are of different contexts");
  event.capture = capture_;
  if (capture_) return;
  event.time = std::make_shared<Clock::time_point>();
  submit({[time = event.time] { *time = Clock::now(); }});
  event.work = frontier_;
}

void Stream::wait_for(const Event& event) {
  if (capture_) {
    SIM_REQUIRE(event.capture == capture_ || (!event.capture && !event.time),
                "a capturing stream cannot wait for work outside its capture");
  } else {
    SIM_REQUIRE(!event.capture, "the event is captured, and captures that fork are not simulated");
    follow(event.work);
  }
}

void Stream::launch(Graph& graph) {
  SIM_REQUIRE(!capture_, "a graph cannot be launched into a capture");
  SIM_REQUIRE(graph.context == context(), "the graph and the stream are of different contexts");
  follow(graph.last_launch);
  for (const Work& node : graph.nodes) submit(node);
  graph.last_launch = frontier_;
}

void Stream::begin_capture(CaptureMode mode) {
  SIM_REQUIRE(!capture_, "the stream is already capturing");
  capture_ = std::make_shared<Graph>(Graph{context()});
  capture_mode_ = mode;
  capture_thread_ = std::this_thread::get_id();
  streams().capturing.insert(this);
}

std::shared_ptr<Graph> Stream::end_capture() {
  SIM_REQUIRE(capture_, "the stream is not capturing");
  bool began_here = capture_thread_ == std::this_thread::get_id();
  SIM_REQUIRE(began_here || capture_mode_ == CaptureMode::relaxed,
              "a capture must end on the thread that began it");
  streams().capturing.erase(this);
  return std::exchange(capture_, nullptr);
}

void Stream::check_unsafe_call() {
  for (const Stream* stream : streams().capturing) {
    if (stream->context()->vendor != current_vendor()) continue;
    if (stream->capture_thread_ == std::this_thread::get_id()) {
      SIM_REQUIRE(stream->capture_mode_ == CaptureMode::relaxed,
                  "not permitted while this thread is capturing");
    } else {
      SIM_REQUIRE(stream->capture_mode_ != CaptureMode::global,
                  "not permitted while another thread is capturing in the global mode");
    }
  }
}

Frontier Stream::frontier_of(const Context& context) {
  Frontier all;
  for (const auto& stream : streams().known) {
    if (stream->context().get() == &context) all.add(stream->frontier());
  }
  return all;
}

Frontier Stream::queued_in(const Context& context) {
  Frontier all;
  for (const auto& stream : streams().known) {
    if (stream->context().get() == &context) all.add(stream->frontier_);
  }
  return all;
}

void Stream::serve() {
  serve_on_this_thread(context()->vendor);
  served_timeline = timeline_.get();
  Lock lock = lock_engine();
  for (;;) {
    changed_.wait(lock, [&] { return closed_ || !queue_.empty(); });
    if (queue_.empty()) return;
    Queued next = std::move(queue_.front());
    queue_.pop_front();

    while (Clock::now() < next.not_before) changed_.wait_until(lock, next.not_before);
    streams().progress.wait(lock, [&] { return !streams().held && next.after.is_done(); });
    if (!timeline_->is_halted()) {
      if (next.work.is_callback) next.after.observe();
      lock.unlock();
      if (!(streams().is_dry && next.work.is_launch)) next.work.run();
      lock.lock();
    }
    timeline_->done++;
    streams().progress.notify_all();
  }
}

void fail_running_work(int status) { served_timeline->fail(status); }

void check_idle(const Graph& graph) {
  SIM_REQUIRE(graph.last_launch.is_observed(),
              "the graph is destroyed in flight: its last launch was not awaited");
}

const Frontier& work_of(const Event& event) {
  SIM_REQUIRE(!event.capture, "an event recorded in a capture cannot be awaited or queried");
  return event.work;
}

std::optional<Clock::duration> elapsed(const Event& start, const Event& end) {
  SIM_REQUIRE(start.context == end.context, "the events are of different contexts");
  SIM_REQUIRE(start.timed && end.timed, "an event was created without timing");
  SIM_REQUIRE(start.time && end.time, "an event has not been recorded");
  if (!work_of(start).is_done() || !work_of(end).is_done()) return std::nullopt;
  return *end.time - *start.time;
}

bool poll(const Frontier& work) {
  if (!work.is_done()) return false;
  work.observe();
  return true;
}

void await(Lock& lock, Frontier work) {
  streams().progress.wait(lock, [&] { return poll(work); });
}

}  // namespace sim

void compnode_sim_hold(bool held) {
  sim::Lock lock = sim::lock_engine();
  sim::streams().held = held;
  sim::streams().progress.notify_all();
}

void compnode_sim_delay(long long seed) {
  sim::Lock lock = sim::lock_engine();
  sim::streams().seed = seed;
  sim::streams().random.seed(seed);
}
