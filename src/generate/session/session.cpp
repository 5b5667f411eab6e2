#include <thread>

#include "generate/jobs.h"
#include "generate/session/request_encoder.h"
#include "pintpot/interruption.h"

namespace pintpot {
namespace {

constexpr int64_t kDefaultConcurrency = 16;
constexpr size_t kMostRemembered = 16;

/// Fresh memory takes seconds a GiB in some virtual machines. Copying a page is what writes one.
void touch_pages(PageCache& cache, size_t count) {
  std::vector<PageId> pages{cache.allocate()};
  while (pages.size() < count) {
    cache.retain(pages.front());
    pages.push_back(cache.unshare(pages.front(), 0));
  }
  for (const PageId page : pages) cache.release(page);
}

/// Runs the generator on a thread of its own, for the requests of any number of callers.
class ThreadedSession final : public Session {
 public:
  ThreadedSession(ModelFiles& files, std::span<const ModelOptions> adapters, const SessionOptions& options,
                  const GenerationOptions& generation, const InferenceOptions& inference, const Resources& resources)
      : generator_(files, generation, inference, resources, adapters),
        encoder_(generator_, generation, adapters.size(), limits_) {
    if (options.only_chats) {
      if (model_.facts().decoder_start)
        throw InputError("{} is an encoder-decoder, which cannot chat: use run", files.name());
      if (files.text().tokenizer() == nullptr) throw InputError("{} has no tokenizer", files.name());
      model_.encoder().chat_template();
    }
    const size_t concurrency =
        std::min<size_t>(generation.max_concurrency.value_or(kDefaultConcurrency), kMostSequences);
    Workload work = generator_.open_ended_work(concurrency, generation.max_concurrency.value_or(1));
    if (options.usual_prompt_tokens) {
      (model_.facts().decoder_start ? work.source_tokens : work.prompt_tokens) =
          work.tasks * std::min<uint64_t>(*options.usual_prompt_tokens, generator_.usual_context());
    }
    if (options.usual_new_tokens) work.new_tokens = std::min(work.new_tokens, work.tasks * *options.usual_new_tokens);
    work.remembered_sequences = std::min(4 * concurrency, kMostRemembered);
    work.bytes_per_sequence = work.longest_sequence * EncodedRequest::kTextBytesPerToken;
    limits_.longest_sequence = work.longest_sequence;
    const size_t queue = options.max_queue.get();
    const uint64_t text = options.max_request_size.value_or(32 * kKiB + 8 * generator_.usual_context());
    // Every request may fill the context; and one may hold many rows, or a text of very short sentences.
    limits_.queue_room =
        (concurrency + queue) * (EncodedRequest::kFixedBytes + generator_.usual_context() * sizeof(TokenId)) +
        text * (model_.encoder().translates() ? 64 : 8);
    limits_.answer_room = 2 * kMiB + work.bytes_per_sequence;
    limits_.request_bytes = text;
    Ledger reserved;
    encoder_.reserve(reserved);
    reserved.reserve("request queue", limits_.queue_room);
    reserved.reserve("answers", limits_.answer_room);
    reserved.reserve("sampler", Sampler::Space::memory_bytes(model_.facts().vocabulary, true, true));
    reserved.reserve("engine thread", kThreadBytes);
    reserved.reserve("front end's buffers", options.callers_bytes + options.callers_bytes_per_byte * text +
                                                options.callers_bytes_per_request * (concurrency + queue));
    generator_.fit(work, reserved);

    limits_.answer_room += model_.fitted().sequences * work.bytes_per_sequence;
    limits_.context = model_.context();
    limits_.concurrency = model_.fitted().sequences;
    limits_.requests = std::min(limits_.concurrency, concurrency) + queue;
    status_.resident_pages = model_.fitted().cache.resident_pages;
    if (options.warms_up) {
      const size_t each = model_.fitted().cache.pages_for(work.likely_tokens() / work.tasks, model_.fitted().rows.all);
      cold_pages_ = std::min(model_.fitted().cache.resident_pages,
                             std::min(model_.fitted().sequences, *work.usual_at_once) * each);
    }
  }

  ~ThreadedSession() override { stop(); }

  JobPlan plan() const override { return model_.plan(); }
  SessionLimits limits() const override { return limits_; }

  void start() override {
    generator_.start();
    std::unique_lock lock(mutex_);
    engine_thread_ = std::move(start_threads(1, [this](const std::stop_token&, size_t) { run_engine(); }).front());
    status_.is_running = true;
    has_started_.wait(lock, [&] { return cold_pages_ == 0 || !status_.is_running; });
  }

  std::unique_ptr<Reply> submit(const Request& request) override {
    const std::scoped_lock one_at_a_time(encoding_);
    // A full queue is the cheaper refusal.
    require_room(std::unique_lock(mutex_), 0);
    std::shared_ptr<EncodedRequest> encoded = encoder_.encode(request, claimed_);
    std::unique_lock lock = require_room(std::unique_lock(mutex_), encoded->bytes);
    requests_.push_back(encoded);
    has_work_.notify_one();
    return Mailbox::reply_from(encoded->mailbox);
  }

  SessionStatus status() const override {
    const std::scoped_lock lock(mutex_);
    SessionStatus status = status_;
    for (const auto& encoded : requests_) {
      if (encoded->mailbox->was_cancelled()) ++status.cancelled_requests;
      if (encoded->mailbox->is_over()) continue;
      // The scheduler holds one task back, to see when it will fit.
      const bool is_held_back = encoded.get() == held_back_ && encoded->choices_begun == 1;
      ++(encoded->choices_begun == 0 || is_held_back ? status.waiting_requests : status.running_requests);
    }
    if (status.is_running) status.totals = model_.resources().close(status.totals, model_.stopwatch);
    return status;
  }

  std::string token_bytes(int32_t token, std::optional<size_t> adapter) const override {
    return encoder_.token_bytes(token, adapter);
  }

  JobSummary close() override {
    stop();
    if (failure_) std::rethrow_exception(failure_);
    return status().totals;
  }

 private:
  // On the callers' threads.

  void stop() {
    const std::scoped_lock one_at_a_time(closing_);
    {
      const std::scoped_lock lock(mutex_);
      status_.is_running = false;
      is_closing_ = true;
    }
    has_work_.notify_one();
    if (engine_thread_.joinable()) engine_thread_.join();
  }

  std::unique_lock<std::mutex> require_room(std::unique_lock<std::mutex> lock, uint64_t bytes) {
    if (failure_) std::rethrow_exception(failure_);
    if (!status_.is_running) throw Error("the session is not running");
    drop_finished_requests();
    for (const auto& encoded : requests_) bytes += encoded->bytes;
    if (requests_.size() >= limits_.requests || bytes > limits_.queue_room) {
      throw BusyError("the queue is full, with {} requests under way: try again later", requests_.size());
    }
    return lock;
  }

  void drop_finished_requests() {
    std::erase_if(requests_, [&](const auto& encoded) {
      if (!encoded->mailbox->is_over()) return false;
      if (encoded->mailbox->was_cancelled()) ++status_.cancelled_requests;
      return true;
    });
  }

  // On the engine's thread.

  void run_engine() {
    struct Closed {};
    std::exception_ptr failure;
    try {
      const Interruptible in_mid_pass([&] {
        if (is_closing_) throw Closed();
      });
      generator_.run([&](Scheduler& scheduler) { generate(scheduler); });
    } catch (const Closed&) {
      generator_.summary = model_.resources().close(generator_.summary, model_.stopwatch);
    } catch (...) {
      failure = std::current_exception();
    }
    choice_.reset();
    model_.stop();
    const std::scoped_lock lock(mutex_);
    failure_ = failure;
    status_.is_running = false;
    has_started_.notify_one();
    status_.totals = generator_.summary;
    status_.running_pages = status_.cached_pages = 0;
    for (const auto& encoded : requests_) {
      encoded->mailbox->fail(failure ? failure : std::make_exception_ptr(Error("the session was closed")));
    }
    drop_finished_requests();
  }

  void generate(Scheduler& scheduler) {
    std::unique_lock lock(mutex_);
    if (cold_pages_ > 0) touch_pages(scheduler.engine().pages(), std::exchange(cold_pages_, 0));
    has_started_.notify_one();
    while (status_.is_running) {
      lock.unlock();
      const bool has_worked = scheduler.step([&] { return next_task(scheduler); });
      const size_t running_pages = scheduler.running_pages();
      lock.lock();
      drop_finished_requests();
      if (!scheduler.holds_back()) held_back_ = nullptr;
      status_.totals = generator_.summary;
      status_.running_pages = running_pages;
      status_.cached_pages = scheduler.engine().pages().in_use() - running_pages;
      if (has_worked) continue;
      // A caller that frees its answers sends no signal, so this polls.
      if (!requests_.empty()) has_work_.wait_for(lock, std::chrono::milliseconds(5));
      has_work_.wait(lock, [&] { return !requests_.empty() || !status_.is_running; });
    }
  }

  /// First come, first served.
  std::unique_ptr<Task> next_task(const Scheduler& scheduler) {
    if (auto task = choice_ ? choice_->next_task() : nullptr) return task;
    choice_.reset();
    const std::scoped_lock lock(mutex_);
    held_back_ = nullptr;
    for (const auto& encoded : requests_) {
      if (encoded->mailbox->is_over() || encoded->passages.empty()) continue;
      const uint64_t more = encoded->most_answer_bytes(*encoded->passages.front());
      if (*claimed_ + more > limits_.answer_room) {
        // If nothing runs, only unread answers hold the memory, and a smaller one may fit.
        if (scheduler.is_idle()) continue;
        return nullptr;
      }
      choice_ = std::make_shared<Choice>(encoded, generator_);
      held_back_ = encoded.get();
      return choice_->next_task();
    }
    return nullptr;
  }

  Generator generator_;
  PlannedModel& model_ = generator_.model;
  RequestLimits limits_{};
  const Mailbox::Tally claimed_ = std::make_shared<std::atomic<uint64_t>>(0);

  /// Tokenizers are for one thread at a time, and the budget allows for one request on its way to tokens.
  std::mutex encoding_;
  RequestEncoder encoder_;

  mutable std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable has_started_;
  size_t cold_pages_ = 0;
  std::deque<std::shared_ptr<EncodedRequest>> requests_;
  const EncodedRequest* held_back_ = nullptr;
  SessionStatus status_;
  std::exception_ptr failure_;

  std::shared_ptr<Choice> choice_;
  std::mutex closing_;
  std::atomic<bool> is_closing_ = false;
  std::jthread engine_thread_;
};

}  // namespace

std::unique_ptr<Session> make_session(ModelFiles& files, std::span<const ModelOptions> adapters,
                                      const SessionOptions& options, const GenerationOptions& defaults,
                                      const InferenceOptions& inference, const Resources& resources) {
  return std::make_unique<ThreadedSession>(files, adapters, options, defaults, inference, resources);
}

}  // namespace pintpot
