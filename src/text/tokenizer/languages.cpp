#include "text/tokenizer/languages.h"

#include <algorithm>
#include <iterator>
#include <sstream>
#include <tuple>

#include "pintpot/error.h"
#include "pintpot/strings.h"
#include "text/tokenizer/hash_index.h"

namespace pintpot::tokenizing {
namespace {

constexpr const char* kNllbLanguages =
    "ace_Arab ace_Latn acm_Arab acq_Arab aeb_Arab afr_Latn ajp_Arab aka_Latn amh_Ethi apc_Arab arb_Arab ars_Arab "
    "ary_Arab arz_Arab asm_Beng ast_Latn awa_Deva ayr_Latn azb_Arab azj_Latn bak_Cyrl bam_Latn ban_Latn bel_Cyrl "
    "bem_Latn ben_Beng bho_Deva bjn_Arab bjn_Latn bod_Tibt bos_Latn bug_Latn bul_Cyrl cat_Latn ceb_Latn ces_Latn "
    "cjk_Latn ckb_Arab crh_Latn cym_Latn dan_Latn deu_Latn dik_Latn dyu_Latn dzo_Tibt ell_Grek eng_Latn epo_Latn "
    "est_Latn eus_Latn ewe_Latn fao_Latn pes_Arab fij_Latn fin_Latn fon_Latn fra_Latn fur_Latn fuv_Latn gla_Latn "
    "gle_Latn glg_Latn grn_Latn guj_Gujr hat_Latn hau_Latn heb_Hebr hin_Deva hne_Deva hrv_Latn hun_Latn hye_Armn "
    "ibo_Latn ilo_Latn ind_Latn isl_Latn ita_Latn jav_Latn jpn_Jpan kab_Latn kac_Latn kam_Latn kan_Knda kas_Arab "
    "kas_Deva kat_Geor knc_Arab knc_Latn kaz_Cyrl kbp_Latn kea_Latn khm_Khmr kik_Latn kin_Latn kir_Cyrl kmb_Latn "
    "kon_Latn kor_Hang kmr_Latn lao_Laoo lvs_Latn lij_Latn lim_Latn lin_Latn lit_Latn lmo_Latn ltg_Latn ltz_Latn "
    "lua_Latn lug_Latn luo_Latn lus_Latn mag_Deva mai_Deva mal_Mlym mar_Deva min_Latn mkd_Cyrl plt_Latn mlt_Latn "
    "mni_Beng khk_Cyrl mos_Latn mri_Latn zsm_Latn mya_Mymr nld_Latn nno_Latn nob_Latn npi_Deva nso_Latn nus_Latn "
    "nya_Latn oci_Latn gaz_Latn ory_Orya pag_Latn pan_Guru pap_Latn pol_Latn por_Latn prs_Arab pbt_Arab quy_Latn "
    "ron_Latn run_Latn rus_Cyrl sag_Latn san_Deva sat_Beng scn_Latn shn_Mymr sin_Sinh slk_Latn slv_Latn smo_Latn "
    "sna_Latn snd_Arab som_Latn sot_Latn spa_Latn als_Latn srd_Latn srp_Cyrl ssw_Latn sun_Latn swe_Latn swh_Latn "
    "szl_Latn tam_Taml tat_Cyrl tel_Telu tgk_Cyrl tgl_Latn tha_Thai tir_Ethi taq_Latn taq_Tfng tpi_Latn tsn_Latn "
    "tso_Latn tuk_Latn tum_Latn tur_Latn twi_Latn tzm_Tfng uig_Arab ukr_Cyrl umb_Latn urd_Arab uzn_Latn vec_Latn "
    "vie_Latn war_Latn wol_Latn xho_Latn ydd_Hebr yor_Latn yue_Hant zho_Hans zho_Hant zul_Latn ";

constexpr const char* kM2M100Languages =
    "af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd gl gu ha he hi hr ht hu hy "
    "id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr ms my ne nl no ns oc or pa pl ps pt ro ru "
    "sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk ur uz vi wo xh yi yo zh zu ";

constexpr const char* kWmt21Languages = "en ha is ja cs ru zh de";

std::vector<std::string> words_of(const char* list) {
  std::istringstream words(list);
  return {std::istream_iterator<std::string>(words), {}};
}

}  // namespace

std::vector<std::string> nllb_languages() { return words_of(kNllbLanguages); }

std::vector<std::string> m2m100_languages(std::string_view family) {
  if (family != "m2m100" && family != "wmt21") throw InputError("language_codes {:.80} is not implemented", family);
  return words_of(family == "wmt21" ? kWmt21Languages : kM2M100Languages);
}

void Languages::add(std::string tag, TokenId token) {
  tags_.push_back(std::move(tag));
  ids_.push_back(token);
}

TokenId Languages::id(std::string_view tag) const {
  if (tags_.empty()) throw InputError("this model's tokenizer has no language tags, so it cannot take '{:.32}'", tag);
  const auto found = std::ranges::find(tags_, tag);
  if (found == tags_.end()) {
    throw InputError("'{:.32}' is not one of this model's languages; the nearest are {}", tag, nearest(tag));
  }
  return ids_[found - tags_.begin()];
}

void Languages::choose_default_source(std::string_view tag) {
  if (std::ranges::count(tags_, tag) > 0) choose_source(tag);
}

Frame Languages::tagged(Frame frame) const {
  if (tags_.empty()) return frame;
  if (!source_) throw InputError("the tokenizer needs a source language, such as {}", tags_[0]);
  (tag_comes_last ? frame.after : frame.before).push_back(*source_);
  return frame;
}

uint64_t Languages::memory_bytes() const {
  uint64_t bytes = heap_bytes(tags_, ids_);
  for (const std::string& tag : tags_) bytes += heap_bytes(tag);
  return bytes;
}

std::string Languages::nearest(std::string_view wanted) const {
  wanted = wanted.substr(0, 32);
  std::vector<std::tuple<size_t, size_t, std::string_view>> ranked;
  for (const std::string_view tag : tags_) {
    // A common prefix matters most: "en" and "English" both suggest eng_Latn.
    const size_t start = std::min({wanted.size(), tag.size(), size_t{3}});
    const size_t at_start = edit_distance(wanted.substr(0, start), tag.substr(0, start));
    ranked.emplace_back(at_start, edit_distance(wanted, tag), tag);
  }
  std::ranges::sort(ranked);
  const size_t count = std::min<size_t>(ranked.size(), 3);
  std::string names;
  for (size_t i = 0; i < count; ++i) {
    names.append(i == 0 ? "" : i + 1 < count ? ", " : " or ").append(std::get<2>(ranked[i]));
  }
  return names;
}

}  // namespace pintpot::tokenizing
