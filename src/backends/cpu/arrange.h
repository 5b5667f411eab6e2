#pragma once

#include "backends/workspace.h"
#include "tensor/panel.h"

// Matmuls read rows. A panel that is stored otherwise is arranged into a working form first.
namespace pintpot::cpu {

/// `memory` holds arranged_bytes(). If it `continues`, the memory last held other rows of the same columns.
Panel arrange(const Panel& stored, const Encoding& form, std::byte* memory, bool continues, const Workers& workers);

}  // namespace pintpot::cpu
