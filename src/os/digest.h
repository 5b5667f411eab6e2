#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

struct evp_md_ctx_st;

namespace pintpot {

/// An incremental hash. Creating the first one loads libcrypto.
class Digest {
 public:
  enum class Algorithm { kSha1, kSha256 };

  explicit Digest(Algorithm algorithm);

  void add(std::span<const std::byte> bytes);
  /// In lower-case hexadecimal. Nothing may be added afterwards.
  std::string finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace pintpot
