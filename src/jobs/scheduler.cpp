#include "jobs/scheduler.h"

#include "base/stopwatch.h"

namespace pintpot {

void Scheduler::run(FunctionRef<std::unique_ptr<Task>()> next, FunctionRef<void()> after_pass) {
  const size_t capacity = engine_.plan().sequences;
  for (std::unique_ptr<Task> waiting = next(); waiting || !tasks_.empty();) {
    size_t running = 0;
    for (const auto& task : tasks_) running += task->finished ? 0 : task->width();
    while (waiting && running + waiting->width() <= capacity && tasks_.size() < kTasksPerSequence * capacity) {
      if (waiting->finished)
        ++finished_tasks_;
      else
        running += waiting->width();
      tasks_.push_back(std::exchange(waiting, next()));
    }
    if (running > 0) run_pass();
    for (; !tasks_.empty(); tasks_.pop_front()) {
      tasks_.front()->publish();
      if (!tasks_.front()->finished) break;
    }
    after_pass();
  }
}

/// Takes over the whole pages of the longest start that another sequence has in common, even within this pass.
void Scheduler::share_prefix(const Task& task, Sequence& sequence) {
  const auto consider = [&](const Sequence& other) {
    const auto usable = std::span(other.tokens).first(std::min(other.computed, task.first_output()));
    const size_t common = std::ranges::mismatch(usable, sequence.tokens).in1 - usable.begin();
    if (round_down(common, cpu::kPageTokens) <= sequence.computed) return;
    sequence.computed = round_down(common, cpu::kPageTokens);
    sequence.cache = other.cache;
    sequence.cache.truncate(sequence.computed);
  };
  for (const auto& other : tasks_) {
    if (!other->sequences.empty()) consider(other->sequences.front());
  }
  if (remembered_) consider(*remembered_);
  summary_.reused_tokens += sequence.computed;
  remembered_.reset();  // Its pages are this one's share of the cache.
}

void Scheduler::add_to_batch(const Task& task, Sequence& sequence) {
  const size_t room = engine_.plan().rows - batch_.tokens.size();
  if (room == 0) return;
  if (sequence.computed == 0) share_prefix(task, sequence);
  const size_t first = sequence.computed;
  sequence.computed = std::min(sequence.tokens.size(), first + room);
  sequence.cache.prepare(engine_.pages(), first, sequence.computed);
  batch_.segments.push_back({batch_.tokens.size(), sequence.computed - first, first, sequence.cache.pages()});
  for (size_t position = first; position < sequence.computed; ++position) {
    if (const auto target = position >= task.first_output() ? task.output_at(position) : std::nullopt) {
      batch_.output_rows.push_back(batch_.tokens.size());
      batch_.targets.push_back(*target);
    }
    batch_.tokens.push_back(sequence.tokens[position]);
  }
}

void Scheduler::run_pass() {
  const Stopwatch stopwatch;
  const uint64_t read_before = engine_.bytes_read();
  batch_ = {};
  // Prompts are taken in order, so the tasks that only add a token come first and always fit.
  std::vector<std::pair<Task*, size_t>> output_counts;
  bool has_prompt = false;
  for (const auto& task : tasks_) {
    const size_t before = batch_.output_rows.size();
    for (Sequence& sequence : task->sequences) {
      has_prompt = has_prompt || sequence.computed <= task->first_output();
      add_to_batch(*task, sequence);
    }
    if (batch_.output_rows.size() > before) output_counts.emplace_back(task.get(), batch_.output_rows.size() - before);
  }

  const Matrix outputs = engine_.forward(batch_);
  size_t first = 0;
  for (const auto& [task, count] : output_counts) {
    task->accept(outputs.slice_rows(first, count));
    first += count;
    if (!task->finished) continue;
    ++finished_tasks_;
    remembered_ = std::move(task->sequences.front());
    task->sequences.clear();
  }

  computed_tokens_ += batch_.tokens.size();
  ++summary_.passes;
  summary_.read_bytes = engine_.bytes_read();
  (has_prompt ? summary_.prefill_seconds : summary_.decode_seconds) += stopwatch.seconds();
  if (has_prompt) return;
  summary_.decode_tokens += output_counts.size();
  summary_.decode_read_bytes += summary_.read_bytes - read_before;
}

}  // namespace pintpot
