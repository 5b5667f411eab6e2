#include "runtime/trainer.h"

#include <cmath>

#include "pintpot/interruption.h"
#include "runtime/gpu/gpu_training.h"
#include "runtime/loss_scale.h"
#include "runtime/memory/parameter_store.h"
#include "runtime/memory/weight_store.h"
#include "runtime/training_batch.h"

namespace pintpot {
namespace {

/// Each example's sum of its output rows' results.
std::vector<double> sum_by_example(const TrainingBatch& batch, const Matrix& results) {
  const std::vector<size_t>& starts = batch.side(Rows::kOutputs).starts;
  std::vector<double> sums(starts.size() - 1);
  for (size_t example = 0; example < sums.size(); ++example) {
    for (size_t row = starts[example]; row < starts[example + 1]; ++row) sums[example] += *results.row<float>(row);
  }
  return sums;
}

/// Adds to the loss, and turns each example's sum into the gradient by it.
void judge(const Tuning& tuning, std::span<const Example> examples, std::span<double> sums, Loss& loss) {
  if (tuning.objective == Objective::kSft) {
    for (double& sum : sums) loss.sum -= std::exchange(sum, -1);
    return;
  }
  const double beta = tuning.objective == Objective::kDpo ? tuning.beta : 1;
  for (size_t chosen = 0; chosen < sums.size(); chosen += 2) {
    const double lead = beta * (sums[chosen] - sums[chosen + 1]) - examples[chosen].margin;
    loss.sum += std::log1p(std::exp(-std::abs(lead))) - std::min(lead, 0.0);
    loss.wins += sums[chosen] > sums[chosen + 1] ? 1 : 0;
    sums[chosen + 1] = beta / (1 + std::exp(lead));
    sums[chosen] = -sums[chosen + 1];
  }
}

}  // namespace

class Trainer::Machinery {
 public:
  Machinery(const TrainingGraph& graph, const Plan& plan, std::vector<File> files, std::optional<File> scratch,
            Ranks& ranks)
      : graph_(graph),
        plan_(plan),
        ranks_(ranks),
        layout_(*plan.training),
        arena_(layout_.host_arena_bytes),
        worker_scratch_(plan.threads * plan.scratch_bytes_each),
        pool_(plan.threads),
        workers_{pool_, worker_scratch_.data(), plan.scratch_bytes_each},
        weights_(graph.graph.weights, plan.weights, std::move(files)),
        regions_(layout_.regions, std::move(scratch)),
        device_(plan.gpu ? make_training_gpu(plan, weights_, regions_)
                         : std::make_unique<TrainingCpu>(regions_, arena_)),
        pages_(layout_.cache, device_->site()),
        exchange_(*graph.training, layout_, regions_, ranks),
        parameters_(graph.parameters, layout_, regions_, exchange_, ranks, arena_, workers_) {}

  /// With a weight it trains, and else it evaluates.
  Loss take(std::span<const Example> examples, std::optional<double> weight, FunctionRef<void(size_t)> after_pass) {
    const Objective objective = graph_.tuning.objective;
    Loss loss{.terms = count_terms(objective, examples)};
    for (size_t done = 0; done < examples.size(); after_pass(done)) {
      const size_t count =
          TrainingBatch::count_fitting(examples.subspan(done), objective == Objective::kSft ? 1 : 2, layout_);
      finishes_gradients_ = weight && done + count == examples.size();
      take_batch(examples.subspan(done, count), weight, loss);
      done += count;
    }
    return loss;
  }

 private:
  friend class Trainer;
  using Judge = FunctionRef<void(const Matrix& results, const Matrix& seeds)>;

  void take_batch(std::span<const Example> examples, std::optional<double> weight, Loss& loss) {
    const TrainingBatch batch(examples);
    std::vector<double> reference;
    if (graph_.reference) {
      run(*graph_.reference, layout_.reference, batch,
          [&](const Matrix& results, const Matrix&) { reference = sum_by_example(batch, results); });
    }
    const auto judge_batch = [&](const Matrix& results, const Matrix& seeds) {
      std::vector<double> sums = sum_by_example(batch, results);
      for (size_t example = 0; example < reference.size(); ++example) sums[example] -= reference[example];
      judge(graph_.tuning, examples, sums, loss);
      const std::vector<size_t>& starts = batch.side(Rows::kOutputs).starts;
      for (size_t example = 0; example < sums.size(); ++example) {
        for (size_t row = starts[example]; row < starts[example + 1]; ++row) {
          *seeds.row<float>(row) = sums[example] * weight.value_or(0);
        }
      }
    };
    run(weight ? *graph_.training : *graph_.evaluation, weight ? layout_.training : layout_.evaluation, batch,
        judge_batch);
  }

  void run(const Program& program, const ProgramLayout& layout, const TrainingBatch& batch, Judge judge) {
    if (batch.counts().outputs == 0) return judge({}, {});
    std::vector<WeightId> visits;
    for (const Instruction& instruction : program.instructions) {
      const WeightUse use = instruction.op.traits().weight;
      if (use != WeightUse::kNone && use != WeightUse::kRows && !instruction.parameter) {
        visits.push_back(instruction.weight);
      }
    }
    weights_.begin_pass(visits);
    ++passes_;
    try {
      weights_.while_in_use([&] { Pass(*this, program, layout, batch).run(judge); });
      device_->end_pass();
    } catch (...) {
      device_->abandon_pass();
      throw;
    }
  }

  class Pass {
   public:
    Pass(Machinery& machinery, const Program& program, const ProgramLayout& layout, const TrainingBatch& batch)
        : m_(machinery), program_(program), layout_(layout), batch_(batch), counts_(batch.counts()) {}

    void run(Judge judge) const {
      const bool hands_on_gradients =
          m_.finishes_gradients_ && &layout_ == &m_.layout_.training && device_.is_in_step();
      const TrainingContext context{m_.parameters_, m_.graph_.tuning.padding_token, judge};
      auto move = layout_.moves.begin();
      for (size_t at = 0; at < program_.instructions.size(); ++at) {
        Interruptible::poll();
        for (; move != layout_.moves.end() && move->position == at; ++move) make(*move);
        if (hands_on_gradients && at > program_.turn) m_.exchange_.reach(at);
        const Instruction& instruction = program_.instructions[at];
        const TrainingBatch::Side& side = batch_.side(instruction.rows);
        Step step{.batch = batch_.batch(),
                  .rows = instruction.rows,
                  .workers = m_.workers_,
                  .weights = instruction.parameter ? static_cast<WeightSource&>(m_.parameters_) : m_.weights_,
                  .weight = static_cast<WeightId>(instruction.parameter.value_or(instruction.weight)),
                  .pages = m_.pages_,
                  .training = &context,
                  .dropout = {instruction.dropout.rate, instruction.dropout.number, side.keys},
                  .example_starts = side.starts};
        const auto matrix = [&](BufferId id) { return id == kNoBuffer ? Matrix() : view(id, at > program_.turn); };
        std::ranges::transform(instruction.inputs, step.in.begin(), matrix);
        std::ranges::transform(instruction.outputs, step.out.begin(), matrix);
        device_.run(instruction.op, step);
      }
      for (; move != layout_.moves.end(); ++move) make(*move);
    }

   private:
    uint64_t bytes_of(BufferId id) const {
      return program_.buffers[id].height(counts_) * program_.buffers[id].stride();
    }

    std::byte* resident_home(BufferId id) const {
      const std::optional<RegionPlace>& home = layout_.buffers[id].home;
      return home ? device_.resident(*home, bytes_of(id)) : nullptr;
    }

    Matrix view(BufferId id, bool is_after_turn) const {
      const Buffer& buffer = program_.buffers[id];
      std::byte* data = resident_home(id);
      if (data == nullptr) data = device_.arena() + layout_.buffers[id].offsets[is_after_turn ? 1 : 0];
      return {data, buffer.dtype, buffer.height(counts_), buffer.width, buffer.stride()};
    }

    void make(const Move& move) const {
      using enum Move::Kind;
      if (resident_home(move.buffer) != nullptr) return;
      const Placement& placement = layout_.buffers[move.buffer];
      std::byte* data = device_.arena() + placement.offsets[move.side];
      if (move.kind == kEndLoad || move.kind == kEndStore) return device_.await(data);
      device_.begin({*placement.home, bytes_of(move.buffer), data, move.kind == kBeginStore});
    }

    Machinery& m_;
    TrainingDevice& device_ = *m_.device_;
    const Program& program_;
    const ProgramLayout& layout_;
    const TrainingBatch& batch_;
    const RowCounts counts_;
  };

  const TrainingGraph& graph_;
  const Plan& plan_;
  Ranks& ranks_;
  const TrainingPlan& layout_;
  const Mapping arena_;
  const Mapping worker_scratch_;
  ThreadPool pool_;
  const Workers workers_;
  WeightStore weights_;
  Regions regions_;
  const std::unique_ptr<TrainingDevice> device_;
  PageCache pages_;
  ParameterExchange exchange_;
  ParameterStore parameters_;
  /// Whether the pass is a step's last.
  bool finishes_gradients_ = false;
  uint64_t passes_ = 0;
  LossScale loss_scale_{graph_.graph};
};

Trainer::Trainer(const TrainingGraph& graph, const Plan& plan, std::vector<File> files, std::optional<File> scratch,
                 Ranks& ranks)
    : machinery_(std::make_unique<Machinery>(graph, plan, std::move(files), std::move(scratch), ranks)) {}

Trainer::~Trainer() = default;

void Trainer::together(FunctionRef<void()> body) {
  machinery_->ranks_.together([&] {
    if (machinery_->plan_.weights.shards.held_blocks > 0) machinery_->weights_.shard_among(machinery_->ranks_);
    body();
  });
}

void Trainer::on_first_rank(FunctionRef<void()> body) { machinery_->exchange_.lead(body); }

void Trainer::initialize(uint64_t seed) {
  WeightStore& weights = machinery_->weights_;
  weights.while_in_use([&] { machinery_->parameters_.initialize(seed, weights); });
}

Loss Trainer::accumulate(std::span<const Example> examples, double weight, FunctionRef<void(size_t)> after_pass) {
  weight *= machinery_->loss_scale_.choose(weight);
  Loss loss;
  machinery_->exchange_.sum_gradients_during([&] { loss = machinery_->take(examples, weight, after_pass); });
  return loss;
}

Loss Trainer::evaluate(std::span<const Example> examples, FunctionRef<void(size_t)> after_pass) {
  return machinery_->take(examples, std::nullopt, after_pass);
}

double Trainer::gradient_norm() { return machinery_->parameters_.gradient_norm() / machinery_->loss_scale_.factor(); }

bool Trainer::scale_down() {
  if (!machinery_->loss_scale_.lower()) return false;
  machinery_->parameters_.clear_gradients();
  return true;
}

void Trainer::update(AdamW settings) {
  settings.gradient_scale /= machinery_->loss_scale_.factor();
  machinery_->parameters_.update(settings);
  machinery_->loss_scale_.reset();
  // The update has decayed only the difference from the base's rows.
  for (size_t i = 0; settings.weight_decay != 0 && i < machinery_->graph_.parameters.size(); ++i) {
    if (machinery_->graph_.parameters[i].role != Parameter::Role::kTokenRows) continue;
    write(i, Part::kValues,
          [&](size_t, std::span<float> rows) { add_base_rows(i, -settings.rate * settings.weight_decay, rows); });
  }
}

void Trainer::add_base_rows(size_t parameter, float factor, std::span<float> rows) {
  WeightStore& weights = machinery_->weights_;
  weights.while_in_use([&] { machinery_->parameters_.add_base_rows(parameter, factor, weights, rows); });
}

void Trainer::read(size_t parameter, Part part, FunctionRef<void(size_t, std::span<const float>)> use) {
  machinery_->parameters_.access(parameter, part, false, use);
}

void Trainer::write(size_t parameter, Part part, FunctionRef<void(size_t, std::span<float>)> change) {
  machinery_->parameters_.access(parameter, part, true, change);
}

uint64_t Trainer::passes() const { return machinery_->passes_; }
uint64_t Trainer::bytes_read() const { return machinery_->weights_.bytes_read() + machinery_->regions_.bytes_read(); }
uint64_t Trainer::bytes_written() const { return machinery_->regions_.bytes_written(); }
uint64_t Trainer::weight_bytes_read() const { return machinery_->weights_.bytes_read(); }
uint64_t Trainer::bytes_gathered() const { return machinery_->weights_.bytes_gathered(); }

}  // namespace pintpot
