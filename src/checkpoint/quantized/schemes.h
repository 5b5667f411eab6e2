#pragma once

#include "checkpoint/config.h"
#include "checkpoint/quantized/folding.h"

namespace pintpot {

// Each folds the modules that have its tensors, and leaves the others as they are. `settings` is quantization_config.
void fold_auto_round(const Config& settings, Folding& folding);
void fold_awq(const Config& settings, Folding& folding);
void fold_bitsandbytes(const Config& settings, Folding& folding);
void fold_compressed_tensors(const Config& settings, Folding& folding);
void fold_fp8(const Config& settings, Folding& folding);
void fold_gptq(const Config& settings, Folding& folding);
void fold_modelopt(const Config& settings, Folding& folding);
void fold_mxfp4(const Config& settings, Folding& folding);

/// Rows of E2M1 codes, low nibble first, with a power-of-two scale for each 32.
Encoding mxfp4_encoding(const StoredTensor& scales);

}  // namespace pintpot
