#include <thread>

#include "generate/session/request.h"
#include "pintpot/interruption.h"
#include "text/tokenizer/byte_spelling.h"
#include "text/tokenizer/pipeline.h"
#include "text/tokenizer/unicode.h"

namespace pintpot {
namespace {

constexpr int64_t kDefaultConcurrency = 16;
constexpr size_t kMostRemembered = 16;
/// An order's settings, mailbox and lists.
constexpr uint64_t kOrderBytes = 8 * kKiB;

/// Templates pass over the variables that they do not know, which would leave the model unaware of them.
void require_template_support(const ChatTemplate& chat_template, const Json& variables, const std::string& model) {
  const auto reads = [&](std::string_view name) { return chat_template.text().find(name) != std::string::npos; };
  const Json effort = variables.value("reasoning_effort", Json());
  if (!effort.is_null() && !reads("reasoning_effort") && !(effort == "none" && reads("enable_thinking"))) {
    throw InputError("the chat template of {} does not take reasoning_effort", model);
  }
}

/// Fresh memory takes seconds a GiB in some virtual machines. Copying a page is what writes one.
void touch_pages(PageCache& cache, size_t count) {
  std::vector<PageId> pages{cache.allocate()};
  while (pages.size() < count) {
    cache.retain(pages.front());
    pages.push_back(cache.unshare(pages.front(), 0));
  }
  for (const PageId page : pages) cache.release(page);
}

class SessionJob final : public Session {
 public:
  SessionJob(ModelFiles& files, std::span<const ModelOptions> variants, const SessionOptions& options,
             const GenerationOptions& generation, const InferenceOptions& inference, const ResourceOptions& resources)
      : generator_(files, generation, inference, resources, variants), defaults_(generation) {
    if (options.only_chats) {
      if (model_.facts().decoder_start)
        throw InputError("{} is an encoder-decoder, which cannot chat: use run", files.name());
      if (files.tokenizer() == nullptr) throw InputError("{} has no tokenizer", files.name());
      model_.encoder().chat_template();
    }
    for (size_t adapter_id = 0; adapter_id <= variants.size(); ++adapter_id) {
      ModelFiles& own = model_.files(adapter_id);
      RowEncoder& encoder =
          adapter_id == 0 ? model_.encoder() : adapters_encoders_.emplace_back(own, model_.options(), model_.facts());
      encoder.is_chat({.prompt = ""});  // Loads the template, so that it counts.
      text_settings_by_adapter_.emplace_back(own, encoder);
      generator_.settings_for(generation, text_settings_by_adapter_.back());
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
    work.bytes_per_sequence = work.longest_sequence * Order::kTextBytesPerToken;
    longest_sequence_ = work.longest_sequence;
    const size_t queue = options.max_queue.get();
    const uint64_t text = options.max_request_size.value_or(32 * kKiB + 8 * generator_.usual_context());
    // Every request may fill the context; and one may hold many rows, or a text of very short sentences.
    order_room_ = (concurrency + queue) * (kOrderBytes + generator_.usual_context() * sizeof(TokenId)) +
                  text * (model_.encoder().translates() ? 64 : 8);
    answer_room_ = 2 * kMiB + work.bytes_per_sequence;
    Ledger reserved;
    for (const TextSettings& text_settings : text_settings_by_adapter_) {
      text_settings.encoder.limit_rendering(text);
      text_settings.encoder.reserve(reserved, {.text = text}, Phase::kAlways);
    }
    reserved.reserve("request queue", order_room_);
    reserved.reserve("answers", answer_room_);
    reserved.reserve("sampler", Sampler::Space::memory_bytes(model_.facts().vocabulary, true, true));
    reserved.reserve("engine thread", kThreadBytes);
    reserved.reserve("front end's buffers", options.callers_bytes + options.callers_bytes_per_byte * text +
                                                options.callers_bytes_per_request * (concurrency + queue));
    generator_.fit(work, reserved);

    answer_room_ += model_.fitted().sequences * work.bytes_per_sequence;
    limits_ = {model_.context(), model_.fitted().sequences, std::min(model_.fitted().sequences, concurrency) + queue,
               text};
    status_.resident_pages = model_.fitted().cache.resident_pages;
    if (options.warms_up) {
      const size_t each = model_.fitted().cache.pages_for(work.likely_tokens() / work.tasks, model_.fitted().rows.all);
      cold_pages_ = std::min(model_.fitted().cache.resident_pages,
                             std::min(model_.fitted().sequences, work.usual_at_once) * each);
    }
  }

  ~SessionJob() override { stop(); }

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
    std::shared_ptr<Order> order = make_order(request);
    std::unique_lock lock = require_room(std::unique_lock(mutex_), order->bytes);
    orders_.push_back(order);
    has_work_.notify_one();
    return Mailbox::reply_from(order->mailbox);
  }

  SessionStatus status() const override {
    const std::scoped_lock lock(mutex_);
    SessionStatus status = status_;
    for (const auto& order : orders_) {
      if (order->mailbox->was_cancelled()) ++status.cancelled_requests;
      if (order->mailbox->is_over()) continue;
      // The scheduler holds one task back, to see when it will fit.
      const bool is_held_back = order.get() == held_back_ && order->choices_begun == 1;
      ++(order->choices_begun == 0 || is_held_back ? status.waiting_requests : status.running_requests);
    }
    if (status.is_running) status.totals = model_.resources().close(status.totals, model_.stopwatch);
    return status;
  }

  std::string token_bytes(int32_t token, std::optional<size_t> adapter) const override {
    const Tokenizer* tokenizer = text_settings_by_adapter_.at(adapter ? *adapter + 1 : 0).tokenizer;
    if (tokenizer == nullptr) return "";
    // The first token of a text may lose its space, and a second does not.
    const std::string once = tokenizer->decode({&token, 1}, false);
    const auto spelling = tokenizer->pipeline().vocabulary.token(token);
    if (!spelling || once.find(tokenizing::kReplacementCharacter) == std::string::npos) {
      return tokenizer->decode(std::array{token, token}, false).substr(once.size());
    }
    if (const auto byte = tokenizing::parse_byte_token(*spelling)) return {*byte};
    std::string bytes;
    tokenizing::append_bytes_of_byte_level(*spelling, bytes);
    return bytes;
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
    forget_orders_that_are_over();
    for (const auto& order : orders_) bytes += order->bytes;
    if (orders_.size() >= limits_.requests || bytes > order_room_) {
      throw BusyError("the queue is full, with {} requests under way: try again later", orders_.size());
    }
    return lock;
  }

  GenerationSettings settings_of(const Request& request, const TextSettings& text_settings) const {
    GenerationOptions options = request.generation;
    options.fill_from(defaults_);
    const auto fixed = [](const GenerationOptions& o) {
      return std::tie(o.speculate, o.draft_model, o.num_assistant_tokens, o.max_concurrency);
    };
    if (fixed(options) != fixed(defaults_)) {
      throw InputError("speculation and concurrency are set for a whole session, not for a request");
    }
    GenerationSettings settings = generator_.settings_for(options, text_settings);
    if (settings.num_beams > limits_.concurrency) {
      throw InputError("{} beams are more than the {} sequences that were planned", settings.num_beams,
                       limits_.concurrency);
    }
    return settings;
  }

  std::shared_ptr<Order> make_order(const Request& request) {
    if (request.adapter && *request.adapter + 1 >= text_settings_by_adapter_.size())
      throw InputError("there is no such adapter");
    if (request.rows.empty()) throw InputError("a request needs a prompt");
    check_range("top_logprobs", request.top_logprobs, 0, kMostTopLogprobs);
    uint64_t text = 0;
    for (const Row& row : request.rows) text += text_bytes(row);
    if (text > limits_.request_bytes) {
      throw InputError("a request of {} is over the limit of {}: raise --max-request-size", format_size(text),
                       format_size(limits_.request_bytes));
    }

    const uint32_t adapter_id = request.adapter ? *request.adapter + 1 : 0;
    const TextSettings& text_settings = text_settings_by_adapter_[adapter_id];
    auto order = std::make_shared<Order>(settings_of(request, text_settings), text_settings.tokenizer, adapter_id,
                                         request.top_logprobs);
    order->keeps_written_text = request.keeps_written_text;
    order->bytes = kOrderBytes + order->settings.logit_bias.size() * sizeof(order->settings.logit_bias[0]);
    for (const auto& stop : order->settings.stops) order->bytes += sizeof(stop) + heap_bytes(stop.text.size());
    constexpr uint64_t kMapEntryBytes = 128;
    order->bytes += (order->settings.shown_tokens.size() + order->settings.unseen_tokens.size()) * kMapEntryBytes;
    uint64_t prompt_tokens = 0;
    for (const Row& row : request.rows) {
      Order::Passage& passage = order->passages.emplace_back();
      generator_.for_each_piece(row, text_settings, order->settings, [&](Prompt prompt, Piece piece) {
        prompt_tokens += prompt.size();
        order->bytes += 2 * sizeof(passage.pieces[0]) + heap_bytes(prompt.size() * sizeof(TokenId));
        if (order->bytes > order_room_) throw InputError("the request has too many prompts: send fewer at a time");
        passage.pieces.emplace_back(std::move(prompt), std::move(piece));
      });
      check_passage(*order, passage);
      if (request.parses_answers && text_settings.tokenizer != nullptr) add_parser(*order, row, text_settings);
    }
    if (order->bytes > order_room_) throw InputError("the request is too large to queue: raise --max-request-size");
    order->mailbox = std::make_shared<Mailbox>(request.rows.size() * order->settings.num_return_sequences,
                                               prompt_tokens, claimed_, request.on_news);
    return order;
  }

  void check_passage(const Order& order, const Order::Passage& passage) const {
    for (const auto& [prompt, _] : passage.pieces) {
      if (prompt.source.size() > generator_.usual_context() || prompt.length_limit > longest_sequence_) {
        throw InputError({.kind = ErrorKind::kContextLength},
                         "{} tokens are more than the context of {} that was planned: raise --max-context",
                         std::max(prompt.source.size(), prompt.length_limit), generator_.usual_context());
      }
    }
    if (order.top_logprobs && (order.settings.num_beams > 1 || passage.pieces.size() > 1)) {
      throw InputError("log-probabilities are not given for beam search, or for several sentences to translate");
    }
    if (order.most_answer_bytes(passage) > answer_room_ / 2) {
      throw InputError("the answer could outgrow the {} that is kept for one: lower --max-new-tokens",
                       format_size(answer_room_ / 2));
    }
  }

  static void add_parser(Order& order, const Row& row, const TextSettings& text_settings) {
    const Json variables = parse_json(row.template_variables.value_or("{}"), "template variables");
    if (text_settings.encoder.is_chat(row))
      require_template_support(text_settings.encoder.chat_template(), variables, text_settings.files.name());
    std::shared_ptr<const Toolbox> tools;
    if (!variables.value("tools", Json()).empty()) {
      tools = std::make_shared<Toolbox>(variables["tools"]);
      order.bytes += 4 * row.template_variables->size();
    }
    Order::Passage& passage = order.passages.back();
    passage.parser.emplace(*text_settings.tokenizer, passage.pieces.front().first.tokens, tools);
    if (tools) order.settings.shown_tokens.merge(AnswerParser::marks_in(*text_settings.tokenizer, true));
  }

  void forget_orders_that_are_over() {
    std::erase_if(orders_, [&](const auto& order) {
      if (!order->mailbox->is_over()) return false;
      if (order->mailbox->was_cancelled()) ++status_.cancelled_requests;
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
      generator_.run(summary_, [&](Scheduler& scheduler) { generate(scheduler); });
    } catch (const Closed&) {
      summary_ = model_.resources().close(summary_, model_.stopwatch);
    } catch (...) {
      failure = std::current_exception();
    }
    strand_.reset();
    model_.stop();
    const std::scoped_lock lock(mutex_);
    failure_ = failure;
    status_.is_running = false;
    has_started_.notify_one();
    status_.totals = summary_;
    status_.running_pages = status_.cached_pages = 0;
    for (const auto& order : orders_) {
      order->mailbox->fail(failure ? failure : std::make_exception_ptr(Error("the session was closed")));
    }
    forget_orders_that_are_over();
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
      forget_orders_that_are_over();
      if (!scheduler.holds_back()) held_back_ = nullptr;
      status_.totals = summary_;
      status_.running_pages = running_pages;
      status_.cached_pages = scheduler.engine().pages().in_use() - running_pages;
      if (has_worked) continue;
      // Nothing tells of a caller that lets go of its answers.
      if (!orders_.empty()) has_work_.wait_for(lock, std::chrono::milliseconds(5));
      has_work_.wait(lock, [&] { return !orders_.empty() || !status_.is_running; });
    }
  }

  /// First come, first served.
  std::unique_ptr<Task> next_task(const Scheduler& scheduler) {
    if (auto task = strand_ ? strand_->next_task() : nullptr) return task;
    strand_.reset();
    const std::scoped_lock lock(mutex_);
    held_back_ = nullptr;
    for (const auto& order : orders_) {
      if (order->mailbox->is_over() || order->choices_begun == order->choice_count()) continue;
      const uint64_t more = order->most_answer_bytes(order->passage_of(order->choices_begun));
      if (*claimed_ + more > answer_room_) {
        // If nothing runs, only answers that their callers have yet to take are in the way, and a smaller one may fit.
        if (scheduler.is_idle()) continue;
        return nullptr;
      }
      strand_ = std::make_shared<Choice>(order, generator_.sampler_space, summary_, model_.stopwatch);
      held_back_ = order.get();
      return strand_->next_task();
    }
    return nullptr;
  }

  Generator generator_;
  PlannedModel& model_ = generator_.model;
  JobSummary summary_;
  const GenerationOptions defaults_;
  SessionLimits limits_{};
  size_t longest_sequence_ = 0;
  /// For the orders that are under way, and for their answers until the callers let go of them.
  uint64_t order_room_ = 0;
  uint64_t answer_room_ = 0;
  const Mailbox::Tally claimed_ = std::make_shared<std::atomic<uint64_t>>(0);

  /// Tokenizers are for one thread at a time, and the budget allows for one request on its way to tokens.
  std::mutex encoding_;
  std::deque<RowEncoder> adapters_encoders_;
  /// For each variant.
  std::vector<TextSettings> text_settings_by_adapter_;

  mutable std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable has_started_;
  size_t cold_pages_ = 0;
  std::deque<std::shared_ptr<Order>> orders_;
  const Order* held_back_ = nullptr;
  SessionStatus status_;
  std::exception_ptr failure_;

  std::shared_ptr<Choice> strand_;
  std::mutex closing_;
  std::atomic<bool> is_closing_ = false;
  std::jthread engine_thread_;
};

}  // namespace

std::unique_ptr<Session> Model::session(const SessionOptions& options, const GenerationOptions& defaults,
                                        const InferenceOptions& inference, const ResourceOptions& resources) {
  std::vector<ModelOptions> variants;
  for (const std::string& adapter : options.adapters) variants.emplace_back(options_).adapter.push_back(adapter);
  return std::make_unique<SessionJob>(*files_, variants, options, defaults, inference, resources);
}

}  // namespace pintpot
