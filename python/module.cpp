// pintpot._core. Results cross as the lines that the command prints, and the package makes objects of them.
#include "call.h"
#include "inputs.h"
#include "pintpot/interruption.h"
#include "pintpot/loaded_model.h"
#include "pintpot/report.h"
#include "pintpot/size.h"
#include "pintpot/upload.h"
#include "pintpot/version.h"

namespace pintpot::python {
namespace {

/// A summary, a plan or an inspection.
struct Outcome {
  Outcome() = default;
  Outcome(const JobSummary& summary) : json(summary_as_json(summary)), text(closing_line(summary)) {}
  Outcome(const JobPlan& plan) : json(plan_as_json(plan)), text(plan_as_text(plan)) {}
  Outcome(const Inspection& report) : json(inspection_as_json(report)), text(inspection_as_text(report)) {}

  std::string json;
  std::string text;
};

ModelOptions model_options(nb::handle name, nb::handle given) {
  auto options = options_from<ModelOptions>(given);
  options.model = from_python(name);
  return options;
}

/// Each method reads its arguments, and then works without the GIL.
class BoundModel final : Progress {
 public:
  BoundModel(nb::handle name, nb::handle options)
      : model_(std::make_unique<LoadedModel>(model_options(name, options), static_cast<Progress&>(*this))) {}

  void open(nb::handle given) {
    Call call(given);
    const auto resources = call.options<ResourceOptions>();
    work(call, [&] {
      model_->open(resources);
      return Outcome();
    });
  }

  nb::tuple generate(nb::handle given, nb::handle rows) {
    RowCall job(given, rows);
    const auto generation = job.call.options<GenerationOptions>();
    return work(job.call, [&]() -> Outcome {
      if (!job.call.only_plans()) {
        return model_->generate(*rows_of(job), generation, job.inference, job.resources, job.call);
      }
      Model& model = model_->afresh(job.inference);
      return model.generate(rows_of(job).get(), generation, job.inference, job.resources, job.call)->plan();
    });
  }

  nb::tuple score(nb::handle given, nb::handle rows) {
    RowCall job(given, rows);
    const auto scores = [&](const std::vector<float>& logprobs) { job.call.report(scores_as_json(logprobs)); };
    const auto rewards = [&](float reward) { job.call.report(reward_as_json(reward)); };
    return work(job.call, [&]() -> Outcome {
      if (!job.call.only_plans()) return model_->score(*rows_of(job), job.inference, job.resources, scores, rewards);
      Model& model = model_->afresh(job.inference);
      return model.score(*rows_of(job), job.inference, job.resources, scores, rewards)->plan();
    });
  }

  nb::tuple score_against(nb::handle given, nb::handle rows, nb::handle name, nb::handle options) {
    RowCall job(given, rows);
    const ModelOptions reference = model_options(name, options);
    const auto scores = [&](const std::vector<float>& logprobs, std::optional<Divergence> divergence) {
      job.call.report(comparison_as_json(logprobs, divergence));
    };
    return work(job.call, [&] {
      Model& model = model_->afresh(job.inference);
      Model other(reference, job.call);
      return carry_out(job.call, *model.score_against(other, *rows_of(job), job.inference, job.resources, scores));
    });
  }

  nb::tuple tokenize(nb::handle given, nb::handle rows) {
    RowCall job(given, rows);
    const auto tokens = [&](const std::vector<int32_t>& token_ids, const std::string& text) {
      job.call.report(tokens_as_json(token_ids, text));
    };
    return work(job.call, [&]() -> Outcome {
      if (!job.call.only_plans()) return model_->tokenize(*rows_of(job), job.inference, job.resources, tokens);
      Model& model = model_->afresh(job.inference);
      return model.tokenize(*rows_of(job), job.inference, job.resources, tokens)->plan();
    });
  }

  nb::tuple embed(nb::handle given, nb::handle rows) {
    RowCall job(given, rows);
    const auto options = job.call.options<EmbeddingOptions>();
    const auto vectors = [&](const Embedding& embedding) { job.call.report(embedding_as_json(embedding)); };
    return work(job.call, [&]() -> Outcome {
      if (!job.call.only_plans()) return model_->embed(*rows_of(job), options, job.resources, vectors);
      Model& model = model_->afresh();
      return model.embed(*rows_of(job), options, job.resources, vectors)->plan();
    });
  }

  nb::tuple detect(nb::handle given, nb::handle given_images) {
    Call call(given);
    const GivenImages images(given_images);
    const auto options = call.options<DetectionOptions>();
    const auto resources = call.options<ResourceOptions>();
    const auto objects = [&](const Detection& found) { call.report(detection_as_json(found)); };
    return work(call, [&]() -> Outcome {
      if (!call.only_plans()) return model_->detect(images.inputs(), options, resources, objects);
      return model_->afresh().detect(images.inputs(), options, resources, objects)->plan();
    });
  }

  nb::tuple train(nb::handle given, nb::handle rows, nb::handle eval_rows, nb::handle eval_split, nb::handle folder,
                  nb::handle python) {
    RowCall job(given, rows);
    auto options = job.call.options<TrainingOptions>();
    options.output_dir = from_python(folder);
    const auto upload = job.call.options<UploadOptions>();
    const std::string interpreter = from_python(python);
    const auto split = eval_split.is_none() ? std::nullopt : std::optional(from_python(eval_split));
    const GivenRows held_out(split && eval_rows.is_none() ? rows : eval_rows);
    if (split && !held_out.path()) throw InputError("--eval-split is for a folder or a Hub data set");
    return work(job.call, [&] {
      Model& model = model_->afresh(job.inference);
      const auto training = rows_of(job);
      const bool is_same_data = held_out.path() && held_out.path() == job.rows.path();
      const auto evaluation = held_out.open(job.format.for_evaluation(split, is_same_data), job.call, "held-out row");
      auto tuning = model.train(*training, evaluation.get(), options, job.inference, job.resources, job.call);
      return carry_out(job.call,
                       *with_upload(std::move(tuning), Upload::kAdapter, upload, options.output_dir, interpreter));
    });
  }

  nb::tuple rewrite(nb::handle given, bool merges, nb::handle folder, nb::handle python) {
    Call call(given);
    auto options = call.options<RewriteOptions>();
    options.gptq = call.options<GptqOptions>();
    options.output_dir = from_python(folder);
    const auto resources = call.options<ResourceOptions>();
    const auto upload = call.options<UploadOptions>();
    const std::string interpreter = from_python(python);
    return work(call, [&] {
      Model& model = model_->afresh();
      auto job = merges ? model.merge(options, resources) : model.convert(options, resources);
      return carry_out(call, *with_upload(std::move(job), Upload::kModel, upload, options.output_dir, interpreter));
    });
  }

  nb::tuple inspect(nb::handle given) {
    Call call(given);
    return work(call, [&] { return Outcome(model_->afresh().inspect()); });
  }

  void release() {
    const nb::gil_scoped_release no_gil;
    model_->release();
  }

  /// For a forked child, where the destructor would wait for threads that do not exist.
  void abandon() { std::ignore = model_.release(); }

 private:
  struct RowCall {
    RowCall(nb::handle given, nb::handle given_rows) : call(given), rows(given_rows) {}

    Call call;
    const GivenRows rows;
    const RowFormat format = call.options<RowFormat>();
    const InferenceOptions inference = call.options<InferenceOptions>();
    const ResourceOptions resources = call.options<ResourceOptions>();
  };

  std::unique_ptr<RowSource> rows_of(RowCall& job) {
    // A file's reader may take much memory, such as Parquet's.
    if (job.rows.path()) model_->end_engine();
    return job.rows.open(job.format, job.call);
  }

  static Outcome carry_out(const Call& call, Job& job) {
    return call.only_plans() ? Outcome(job.plan()) : Outcome(job.run());
  }

  nb::tuple work(Call& call, const std::function<Outcome()>& body) {
    Outcome outcome;
    call_ = &call;
    try {
      const nb::gil_scoped_release no_gil;
      const Interruptible interruptible([&] { call.poll(); });
      outcome = body();
    } catch (const Error& error) {
      call.raise_deferred(&error);
      throw;
    }
    call.raise_deferred(nullptr);
    return nb::make_tuple(to_python(outcome.json), to_python(outcome.text));
  }

  void advance(std::string_view task, uint64_t done, uint64_t total, Unit unit) override {
    call_->advance(task, done, total, unit);
  }
  void note(const Message& message) override { call_->note(message); }

  /// The latest call. The model reports progress only during a call.
  Call* call_ = nullptr;
  std::unique_ptr<LoadedModel> model_;
};

nb::list declared(const OptionGroup& group) {
  nb::list options;
  for (const AnyOption* option : group.options()) {
    nb::list names;
    for (const std::string_view name : option->names()) names.append(to_python(name));
    options.append(nb::make_tuple(names, option->type, to_python(option->description())));
  }
  return options;
}

nb::dict declared_options() {
  nb::dict groups;
  groups["model"] = declared(ModelOptions());
  groups["resources"] = declared(ResourceOptions());
  groups["rows"] = declared(RowFormat());
  groups["inference"] = declared(InferenceOptions());
  groups["generation"] = declared(GenerationOptions());
  groups["embedding"] = declared(EmbeddingOptions());
  groups["detection"] = declared(DetectionOptions());
  groups["training"] = declared(TrainingOptions());
  groups["rewrite"] = declared(RewriteOptions());
  groups["gptq"] = declared(GptqOptions());
  groups["upload"] = declared(UploadOptions());
  return groups;
}

void raise_in_python(const std::exception_ptr& thrown, void* /*payload*/) {
  const auto raise = [](const char* type, const Error& error, auto... more) {
    const nb::object raised =
        nb::module_::import_("pintpot._errors").attr(type)(to_python(with_keywords(error.message)), more...);
    const auto set = [&](const char* name, std::string_view value) {
      if (!value.empty()) raised.attr(name) = nb::steal(PyUnicode_DecodeFSDefaultAndSize(value.data(), value.size()));
    };
    set("kind", name_of(error.fields.kind));
    set("option", error.fields.option);
    set("path", error.fields.path);
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  };
  try {
    std::rethrow_exception(thrown);
  } catch (const BudgetError& error) {
    raise("BudgetError", error, error.minimum_memory_bytes);
  } catch (const InputError& error) {
    raise("InputError", error);
  } catch (const Error& error) {
    raise("Error", error);
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::exception& error) {
    raise("Error", Error("{}", error.what()));
  }
}

}  // namespace
}  // namespace pintpot::python

NB_MODULE(_core, module) {
  using namespace pintpot;
  using namespace pintpot::python;
  using nb::arg;
  // A daemon thread may hold a model to the very end.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(raise_in_python);
  module.attr("__version__") = to_python(version());
  nb::enum_<OptionType>(module, "OptionType")
      .value("FLAG", OptionType::kFlag)
      .value("INTEGER", OptionType::kInteger)
      .value("NUMBER", OptionType::kNumber)
      .value("SIZE", OptionType::kSize)
      .value("TEXT", OptionType::kText)
      .value("JSON_OBJECT", OptionType::kJsonObject)
      .value("FLAG_OR_TEXT", OptionType::kFlagOrText)
      .value("LIST", OptionType::kList);
  module.def("declared_options", declared_options);
  module.def("format_size", [](uint64_t bytes) { return to_python(format_size(bytes)); });
  module.def("format_duration", [](double seconds) { return to_python(format_duration(seconds)); });
  nb::class_<BoundModel>(module, "LoadedModel")
      .def(nb::init<nb::handle, nb::handle>())
      .def("open", &BoundModel::open)
      .def("generate", &BoundModel::generate, arg(), arg().none())
      .def("score", &BoundModel::score)
      .def("score_against", &BoundModel::score_against)
      .def("tokenize", &BoundModel::tokenize)
      .def("embed", &BoundModel::embed)
      .def("detect", &BoundModel::detect)
      .def("train", &BoundModel::train, arg(), arg(), arg().none(), arg().none(), arg(), arg())
      .def("rewrite", &BoundModel::rewrite)
      .def("inspect", &BoundModel::inspect)
      .def("release", &BoundModel::release)
      .def("abandon", &BoundModel::abandon);
}
