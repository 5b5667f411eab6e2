#include "generate/scheduler.h"

#include "setup/estimate.h"
#include "util/stopwatch.h"

namespace pintpot {

void Scheduler::run(FunctionRef<std::unique_ptr<Task>()> next, Progress& progress, size_t likely_tokens) {
  while (step(next)) progress.advance("tokens", this->progress(), likely_tokens, Progress::Unit::kTokens);
}

bool Scheduler::step(FunctionRef<std::unique_ptr<Task>()> next) {
  if (!waiting_) waiting_ = next();
  if (!waiting_ && tasks_.empty()) return false;
  admit(next);
  if (std::ranges::any_of(tasks_, [](const auto& task) { return !task->finished; })) run_pass();
  publish();
  return true;
}

/// The plan has pages for the longest sequence in every slot, in memory or on disk. A client's tasks also wait until
/// the pages that they will probably take are within InferencePlan::working_pages.
void Scheduler::admit(FunctionRef<std::unique_ptr<Task>()> next) {
  size_t slots = 0;
  size_t pages = 0;
  const auto occupy = [&](const Task& task) {
    if (task.finished) return;
    slots += std::max(task.width(), plan().fewest_sequences);
    if (!task.client) return;
    const size_t tokens = std::max(task.likely_tokens, task.sequences.front().tokens.size());
    pages += task.width() * plan().cache.pages_for(tokens, plan().rows.all);
  };
  for (const auto& task : tasks_) occupy(*task);
  // A pass that runs the encoder reads many more weights, so wait until a quarter of the slots are free.
  if (plan().rows.source > 0 && slots > plan().sequences * 3 / 4) return;
  while (waiting_ && tasks_.size() < kTasksPerSequence * plan().sequences) {
    if (waiting_->is_abandoned()) waiting_->finished = true;
    const bool is_alone = slots == 0;
    occupy(*waiting_);
    if (!waiting_->finished && (slots > plan().sequences || (pages > plan().working_pages && !is_alone))) return;
    tasks_.push_back(std::move(waiting_));
    waiting_ = next();
  }
}

void Scheduler::publish() {
  std::vector<const void*> blocked;
  for (auto& task : tasks_) {
    const void* key = task->client ? task->client->ordering_key() : nullptr;
    if (std::ranges::find(blocked, key) != blocked.end()) continue;
    if (!task->is_abandoned()) task->publish();
    if (task->finished) {
      published_tokens_ += task->likely_tokens;
      task.reset();
    } else {
      blocked.push_back(key);
    }
  }
  std::erase(tasks_, nullptr);
}

size_t Scheduler::running_pages() const {
  std::vector<bool> is_held(plan().cache.pages);
  size_t count = 0;
  const auto hold = [&](const PageTable& table) {
    for (const PageId page : table.pages()) {
      if (page >= is_held.size() || is_held[page]) continue;
      is_held[page] = true;
      ++count;
    }
  };
  for (const auto& task : tasks_) {
    for (const Sequence& sequence : task->sequences) {
      hold(sequence.cache);
      if (sequence.source) hold(sequence.source->cache);
    }
  }
  return count;
}

size_t Scheduler::progress() const {
  size_t tokens = published_tokens_;
  for (const auto& task : tasks_) {
    if (task->finished) {
      tokens += task->likely_tokens;
    } else if (const Sequence& sequence = task->sequences.front(); sequence.computed > 0) {
      tokens +=
          std::min(sequence.computed + (sequence.source ? sequence.source->tokens.size() : 0), task->likely_tokens - 1);
    }
  }
  return tokens;
}

void Scheduler::remember(Sequence sequence) {
  if (sequence.computed == 0 || sequence.source) return;
  // A conversation's latest turn replaces its earlier ones.
  std::erase_if(prefix_cache_, [&](const Sequence& older) {
    const size_t common = std::ranges::mismatch(older.tokens, sequence.tokens).in1 - older.tokens.begin();
    return older.adapter_id == sequence.adapter_id &&
           std::min(common, sequence.computed) >= round_down(older.computed, kPageTokens);
  });
  prefix_cache_.push_back(std::move(sequence));
  if (prefix_cache_.size() > plan().remembered_sequences) prefix_cache_.pop_front();
}

/// Evicts cached prefixes, so that new positions need not spill to disk.
void Scheduler::make_room(size_t positions, size_t fewest_cached) {
  const size_t needed = plan().cache.pages_for(positions, positions);
  while (prefix_cache_.size() > fewest_cached && engine_.pages().in_use() + needed > plan().cache.resident_pages) {
    prefix_cache_.pop_front();
  }
}

/// Shares the whole pages of the longest prefix that another sequence has in common, even one in this same pass.
void Scheduler::share_prefix(const Task& task, Sequence& sequence) {
  std::vector<size_t> forks;
  const auto is_better = [&](const Sequence& other) {
    if (other.source != sequence.source || other.adapter_id != sequence.adapter_id) return false;
    const auto usable = std::span(other.tokens).first(std::min(other.tokens.size(), task.first_output()));
    forks.push_back(std::ranges::mismatch(usable, sequence.tokens).in1 - usable.begin());
    // A GPU uses other kernels for decoding than for prefill, so only pages from a prefill have a prompt's exact bits.
    const size_t usable_end = engine_.is_on_gpu() ? std::min(other.computed, other.given) : other.computed;
    const size_t resumable = other.cache.last_resumable(std::min(forks.back(), usable_end));
    if (resumable <= sequence.computed) return false;
    sequence.computed = resumable;
    sequence.cache = other.cache.resumed_at(resumable);
    return true;
  };
  for (const auto& other : tasks_) {
    if (!other->sequences.empty()) is_better(other->sequences.front());
  }
  auto best = prefix_cache_.end();
  for (auto other = prefix_cache_.begin(); other != prefix_cache_.end(); ++other) {
    if (is_better(*other)) best = other;
  }
  for (const size_t fork : forks) sequence.cache.expect_fork(fork, task.first_output());
  summary_.reused_tokens += sequence.computed;
  if (task.client) task.client->count_reused(sequence.computed);

  if (best != prefix_cache_.end()) prefix_cache_.splice(prefix_cache_.end(), prefix_cache_, best);
  // The plan counts one cached prefix in the slot that this sequence now takes.
  if (prefix_cache_.size() == plan().remembered_sequences) prefix_cache_.pop_front();
  make_room(sequence.tokens.size() - sequence.computed, 0);
}

bool Scheduler::add_source(Source& source, uint32_t adapter_id) {
  PackedTokens& rows = batch_.sources;
  const size_t length = source.tokens.size();
  if (rows.tokens.size() + length > engine_.plan().rows.source) return false;
  source.add_to(rows, engine_.pages(), adapter_id);
  return true;
}

/// Returns false if the pass is full.
bool Scheduler::add_to_batch(const Task& task, Sequence& sequence) {
  PackedTokens& rows = batch_.sequences;
  const size_t room = engine_.plan().rows.all - rows.tokens.size();
  if (room == 0) return false;
  if (sequence.computed == 0) {
    sequence.given = sequence.tokens.size();
    share_prefix(task, sequence);
    if (sequence.source && !add_source(*sequence.source, sequence.adapter_id)) return false;
  }
  const size_t first = sequence.computed;
  const size_t count = std::min(sequence.tokens.size() - first, room);
  sequence.computed += count;
  if (first >= sequence.given && batch_.decoding_rows == rows.tokens.size()) batch_.decoding_rows += count;
  make_room(count, 1);
  sequence.cache.prepare(engine_.pages(), first, sequence.computed, task.prefix_checkpoint());
  rows.segments.push_back(sequence.cache.segment(rows.tokens.size(), first, sequence.computed));
  rows.segments.back().adapter_id = sequence.adapter_id;
  rows.segments.back().committed = sequence.committed;
  if (const auto& source = sequence.source) {
    // Beams attend to their source together, so that it is read once.
    if (&sequence == &task.sequences.front()) {
      rows.source_views.push_back({rows.tokens.size(), 0, 0, source->cache.pages(), source->tokens.size()});
    }
    rows.source_views.back().rows += count;
  }
  for (size_t position = first; position < sequence.computed; ++position) {
    if (const auto target = position >= task.first_output() ? task.output_at(position) : std::nullopt) {
      batch_.output_rows.push_back(rows.tokens.size());
      batch_.targets.push_back(*target);
    }
    rows.tokens.push_back(sequence.tokens[position]);
  }
  return true;
}

void Scheduler::run_pass() {
  const Stopwatch stopwatch;
  const uint64_t read_before = engine_.bytes_read();
  const uint64_t tokens_before = summary_.new_tokens;
  std::vector<Task*> running;
  for (const auto& task : tasks_) {
    if (!task->finished) running.push_back(task.get());
  }
  const bool has_prompt = std::ranges::any_of(running, [](const Task* task) {
    const Sequence& lead = task->sequences.front();
    return lead.computed <= task->first_output() || lead.computed + 1 < lead.tokens.size();
  });
  // A prompt makes better use of the spare rows than draft tokens would.
  const bool has_beams = std::ranges::any_of(running, [](const Task* task) { return task->width() > 1; });
  if (speculator_ != nullptr && !has_prompt && !has_beams) speculator_->propose(running);

  batch_ = {};
  // Prompts are taken in order, so the tasks that only add a token come first and always fit.
  std::vector<std::pair<Task*, size_t>> output_counts;
  for (Task* task : running) {
    const size_t before = batch_.output_rows.size();
    if (!std::ranges::all_of(task->sequences, [&](Sequence& sequence) { return add_to_batch(*task, sequence); })) break;
    if (batch_.output_rows.size() > before) output_counts.emplace_back(task, batch_.output_rows.size() - before);
  }

  const Matrix outputs = engine_.forward(batch_, weights_).only();
  size_t first = 0;
  for (const auto& [task, count] : output_counts) {
    try {
      task->accept(outputs.slice_rows(first, count));
    } catch (const Error&) {
      if (!task->client) throw;
      task->client->fail(std::current_exception());
      task->finished = true;
    }
    first += count;
  }
  for (Task* task : running) task->finished = task->finished || task->is_abandoned();
  if (speculator_ != nullptr) speculator_->review(running, stopwatch.seconds());
  for (Task* task : running) {
    if (!task->finished) continue;
    remember(std::move(task->sequences.front()));
    task->sequences.clear();
  }

  ++summary_.passes;
  summary_.read_bytes = engine_.bytes_read();
  (has_prompt ? summary_.prefill_seconds : summary_.decode_seconds) += stopwatch.seconds();
  if (has_prompt) return;
  summary_.decode_tokens += std::max<uint64_t>(output_counts.size(), summary_.new_tokens - tokens_before);
  summary_.decode_read_bytes += summary_.read_bytes - read_before;
}

}  // namespace pintpot
