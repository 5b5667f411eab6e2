#include "os/digest.h"

#include <openssl/evp.h>

#include <array>

#include "os/shared_library.h"
#include "pintpot/error.h"

namespace pintpot {
namespace {

struct Crypto {
  SharedLibrary library{"pp_crypto.so.3"};
  PINTPOT_IMPORT(library, EVP_MD_CTX_new);
  PINTPOT_IMPORT(library, EVP_MD_CTX_free);
  PINTPOT_IMPORT(library, EVP_sha1);
  PINTPOT_IMPORT(library, EVP_sha256);
  PINTPOT_IMPORT(library, EVP_DigestInit);
  PINTPOT_IMPORT(library, EVP_DigestUpdate);
  PINTPOT_IMPORT(library, EVP_DigestFinal);
};

const Crypto& crypto() {
  static const Crypto functions;
  return functions;
}

void check(int status) {
  if (status != 1) throw Error("OpenSSL cannot compute a hash");
}

}  // namespace

Digest::Digest(Algorithm algorithm) : context_(crypto().EVP_MD_CTX_new(), crypto().EVP_MD_CTX_free) {
  const EVP_MD* type = algorithm == Algorithm::kSha1 ? crypto().EVP_sha1() : crypto().EVP_sha256();
  check(crypto().EVP_DigestInit(context_.get(), type));
}

void Digest::add(std::span<const std::byte> bytes) {
  check(crypto().EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()));
}

std::string Digest::finish() {
  std::array<unsigned char, EVP_MAX_MD_SIZE> bytes{};
  unsigned size = 0;
  check(crypto().EVP_DigestFinal(context_.get(), bytes.data(), &size));
  std::string text;
  for (const unsigned char byte : std::span(bytes).first(size)) text += std::format("{:02x}", byte);
  return text;
}

}  // namespace pintpot
