#pragma once

#include "checkpoint/weights_header.h"

namespace pintpot {

/// The zip file that torch.save writes since PyTorch 1.6.
WeightsHeader read_pytorch_zip_header(Repository& repository, const std::string& name);

/// The older format, a sequence of pickles and storages. `start` is the file's first bytes.
bool is_pytorch_legacy(std::string_view start);
WeightsHeader read_pytorch_legacy_header(Repository& repository, const std::string& name, std::string start);

/// Checks the guesses of read_pytorch_zip_header once the file is on this machine. Throws Error.
void confirm_guesses(Repository& repository, const std::string& name, const std::vector<ZipGuess>& guesses);

}  // namespace pintpot
