#pragma once

#include "text/tokenizer/classes.h"

namespace pintpot::tokenizing {

// tokenizer.json is trusted, except for the known faults corrected here. `root` is the file's root object.

/// Whether the class's stages match the model's training better than the file's do.
bool class_outranks_file(Class type, const Settings& settings, const Json& root);

/// Rewrites the steps that converters are known to have got wrong, or that the settings overrule.
void correct_stages(Class type, const Settings& settings, const Vocabulary& vocabulary, Json& root);

}  // namespace pintpot::tokenizing
