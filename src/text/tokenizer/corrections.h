#pragma once

#include "text/tokenizer/classes.h"

namespace pintpot::tokenizing {

// A tokenizer.json says what its model was trained on, but for the known faults here. `root` is the file's.

/// Whether the class's stages are nearer to the training than the file's.
bool class_outranks_file(Class type, const Settings& settings, const Json& root);

/// Rewrites the steps that converters are known to have got wrong, or that the settings overrule.
void correct_stages(Class type, const Settings& settings, const Vocabulary& vocabulary, Json& root);

}  // namespace pintpot::tokenizing
