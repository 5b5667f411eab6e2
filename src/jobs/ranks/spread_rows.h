#pragma once

#include "generate/jobs.h"

// Jobs whose rows do not depend on each other, over several ranks. Each rank runs the job of one process on its shard
// of the rows, and every rank's listener gets all results in the order of the rows.
namespace pintpot {

using AnsweringMaker = FunctionRef<AnsweringJob(RowSource*, const Resources&, GenerationListener&)>;
std::unique_ptr<Job> spread_answers(ModelFiles& files, RowSource* rows, const GenerationOptions& generation,
                                    const InferenceOptions& inference, const ResourceOptions& resources,
                                    GenerationListener& listener, AnsweringMaker make);

using ScoringMaker = FunctionRef<std::unique_ptr<Job>(RowSource&, const Resources&, ScoreListener, RewardListener)>;
std::unique_ptr<Job> spread_scores(ModelFiles& files, RowSource& rows, const InferenceOptions& inference,
                                   const ResourceOptions& resources, ScoreListener listener, RewardListener rewards,
                                   ScoringMaker make);

using ComparingMaker = FunctionRef<std::unique_ptr<Job>(RowSource&, const Resources&, ComparisonListener)>;
std::unique_ptr<Job> spread_comparisons(ModelFiles& files, ModelFiles& other, RowSource& rows,
                                        const InferenceOptions& inference, const ResourceOptions& resources,
                                        ComparisonListener listener, ComparingMaker make);

}  // namespace pintpot
