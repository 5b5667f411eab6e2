// Small sound inputs for each fuzz target, which between them use most of each format.
#pragma once

#include <format>
#include <string>
#include <utility>
#include <vector>

#include "checkpoint/gguf/metadata.h"

namespace pintpot::fuzzing {

using Seeds = std::vector<std::string>;

/// Parts an input that stands for two files, or for a file and an option.
constexpr std::string_view kDivider = "\n----\n";

inline std::string divided(std::string_view first, std::string_view second) {
  return std::string(first).append(kDivider).append(second);
}

inline std::string little_endian(uint64_t value, size_t bytes) {
  return {reinterpret_cast<const char*>(&value), bytes};
}

/// The header alone; the target adds its length and the data.
inline Seeds safetensors_seeds() {
  return {R"({"__metadata__":{"format":"pt"},"a":{"dtype":"F32","shape":[2,3],"data_offsets":[0,24]},)"
          R"("b":{"dtype":"BF16","shape":[20],"data_offsets":[24,64]}})",
          R"({"s":{"dtype":"I64","shape":[],"data_offsets":[0,8]},"e":{"dtype":"U8","shape":[0,5],)"
          R"("data_offsets":[8,8]},"f":{"dtype":"F4","shape":[7,16],"data_offsets":[8,64]}}  )"};
}

inline std::string stored_zip(const std::vector<std::pair<std::string, std::string>>& members, bool is_zip64) {
  std::string bytes, directory;
  for (const auto& [name, content] : members) {
    const std::string fields = std::string(12, '\0') + little_endian(content.size(), 4) +
                               little_endian(content.size(), 4) + little_endian(name.size(), 2);
    const std::string extra = is_zip64 ? little_endian(0x80001, 4) + little_endian(bytes.size(), 8) : "";
    directory.append("PK\1\2----").append(fields).append(little_endian(extra.size(), 2)).append(10, '\0');
    directory.append(little_endian(is_zip64 ? UINT32_MAX : bytes.size(), 4)).append(name).append(extra);
    bytes.append("PK\3\4--").append(fields).append(2, '\0').append(name).append(content);
  }
  const size_t start = bytes.size();
  bytes += directory;
  if (is_zip64) {
    bytes += "PK\6\6" + std::string(36, '\0') + little_endian(directory.size(), 8) + little_endian(start, 8);
    bytes += "PK\6\7----" + little_endian(start + directory.size(), 8) + "----";
  }
  return bytes + "PK\5\6--------" + little_endian(directory.size(), 4) + little_endian(start, 4) + little_endian(0, 2);
}

/// A transposed tensor as Python 2 pickled it, and a wrapped parameter with a dtype of its own in protocol 4.
inline Seeds pickle_seeds() {
  using namespace std::string_literals;
  return {
      "\x80\2ccollections\nOrderedDict\nq\0]](U\1wctorch._utils\n_rebuild_tensor_v2\n"
      "((U\7storagectorch\nFloatStorage\nU\1kU\3cpu\x8a\1\7NtQK\1K\2K\3\x86K\1K\2\x86\x89h\0)RtRea\x85R."s,
      "\x80\4}(\x8c\5epochG12345678\x8c\5model}\x94X\1\0\0\0wctorch._utils\n_rebuild_parameter\n"
      "\x8c\14torch._utils\x8c\22_rebuild_tensor_v3\x93((\x8c\7storagectorch.storage\nUntypedStorage\n"
      "\x8c\1k\x8c\3cpuM\34\0tQK\0J\16\0\0\0\x85K\1\x85\x89}ctorch\nbfloat16\ntR\x88}\x87Rsu."s};
}

/// The one storage that those pickles name.
inline std::string zip_of_pickle(std::string_view pickle, bool is_zip64 = false) {
  return stored_zip(
      {{"m/data.pkl", std::string(pickle)}, {"m/byteorder", "little"}, {"m/data/k", std::string(28, 'x')}}, is_zip64);
}

inline Seeds weights_file_seeds() {
  using namespace std::string_literals;
  const std::string header = safetensors_seeds()[0];
  return {zip_of_pickle(pickle_seeds()[0]), zip_of_pickle(pickle_seeds()[1], true),
          "\x80\2\x8a\n\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.M\xe9\3.}U\15little_endian\x88s."s + pickle_seeds()[0] +
              "]U\1ka." + little_endian(7, 8) + std::string(28, 'x'),
          little_endian(header.size(), 8) + header + std::string(64, 'x')};
}

inline std::string gguf_seed(const std::string& family, bool is_byte_level, bool has_rope_factors) {
  using namespace gguf;
  Metadata file;
  file.add_text("general.architecture", family);
  file.add_real("general.sampling.temp", 0.5);
  for (const char* key : {"context_length", "embedding_length", "feed_forward_length"}) {
    file.add_count(family + '.' + key, 8);
  }
  file.add_count(family + ".block_count", 1);
  file.add_count(family + ".attention.head_count", 2);
  file.add_real(family + ".attention.layer_norm_rms_epsilon", 1e-5);
  if (!has_rope_factors) {
    file.add_text(family + ".rope.scaling.type", "yarn");
    file.add_real(family + ".rope.scaling.factor", 2);
  }
  const std::vector<std::string> tokens{"<unk>", "<s>", "</s>", "a", "b", "ab", "<0x20>", "<pad>"};
  file.add_text("tokenizer.ggml.model", is_byte_level ? "gpt2" : "llama");
  file.add_texts("tokenizer.ggml.tokens", tokens.size(), [&](size_t id) { return tokens[id]; });
  file.add_array<int32_t>("tokenizer.ggml.token_type", ValueType::kI32, std::vector{2, 3, 3, 1, 1, 1, 6, 5});
  file.add_count("tokenizer.ggml.eos_token_id", 2);
  file.add_flag("tokenizer.ggml.add_eos_token", true);
  if (is_byte_level) {
    file.add_text("tokenizer.ggml.pre", "llama3");
    file.add_texts("tokenizer.ggml.merges", 1, [](size_t) { return std::string("a b"); });
  } else {
    file.add_array<float>("tokenizer.ggml.scores", ValueType::kF32, std::vector<float>(tokens.size(), -1));
  }
  file.add_text("tokenizer.chat_template.rag", "{{ 1 }}");
  if (has_rope_factors) file.add_tensor("rope_freqs.weight", std::vector<uint64_t>{2}, kF32, 0);
  file.add_tensor("output_norm.weight", std::vector<uint64_t>{8}, kF32, 32);
  file.add_tensor("blk.0.attn_q.bias", std::vector<uint64_t>{8}, kF32, 64);
  file.add_tensor("blk.0.attn_k.weight", std::vector<uint64_t>{4, 32}, kQ4Zero, 96);
  file.add_tensor("token_embd.weight", std::vector<uint64_t>{8, 2}, kF16, 192);
  const std::string one_and_eight = little_endian(0x410000003f800000, 8);
  return std::move(file).finish(one_and_eight + std::string(216, '\0'));
}

inline Seeds gguf_seeds() {
  return {gguf_seed("llama", false, true), gguf_seed("llama", true, false), gguf_seed("gemma3", false, false)};
}

/// A quantization_config, and then a line for each tensor: its name, dtype and shape, and after `=` its first bytes.
inline Seeds quantized_seeds() {
  const std::string compressed = R"({"quant_method":"compressed-tensors","config_groups":{"g":{"weights":)";
  return {
      divided(
          R"({"quant_method":"gptq","bits":4,"group_size":8,"desc_act":true,"sym":true,"dynamic":{"a":{"bits":8}}})",
          "m.qweight I32 1 8\nm.qzeros I32 1 1\nm.scales F16 1 8\nm.g_idx I32 8\nm.bias F16 8"),
      divided(R"({"quant_method":"awq","bits":4,"group_size":4,"version":"gemm"})",
              "m.qweight I32 8 1\nm.qzeros I32 2 1\nm.scales F16 2 8"),
      divided(R"({"quant_method":"fp8","weight_block_size":[2,4]})",
              "m.weight F8_E4M3 2 4 8\nm.weight_scale_inv F32 2 2 2\nm.input_scale F32"),
      divided(R"({"quant_method":"mxfp4"})", "e_blocks U8 2 3 1 16\ne_scales U8 2 3 1"),
      divided(R"({"quant_method":"bitsandbytes"})",
              "w U8 8 1\nw.absmax U8 2\nw.quant_map F32 16\nw.nested_absmax F32 1\nw.nested_quant_map F32 256\n"
              "w.quant_state.bitsandbytes__nf4 U8 ="
              R"({"shape":[4,4],"blocksize":8,"nested_blocksize":4,"nested_offset":1,"dtype":"float16"})"
              "\nn.weight I8 2 4\nn.SCB F32 2\nn.weight_format U8"),
      divided(compressed + R"({"num_bits":4,"symmetric":false,"strategy":"group","group_size":8}}}})",
              "m.weight_packed I32 2 1\nm.weight_scale F16 2 1\nm.weight_zero_point I32 1 1\nm.weight_g_idx I32 8\n"
              "m.weight_shape I32 2 =" +
                  little_endian(2, 4) + little_endian(8, 4)),
      divided(compressed + R"({"type":"int","symmetric":false,"strategy":"block","block_structure":[2,2]}}}})",
              "m.weight I8 4 4\nm.weight_scale F32 2 2\nm.weight_zero_point I8 2 2")};
}

/// tokenizer_config.json, and then tokenizer.json.
inline Seeds tokenizer_seeds() {
  const std::string added = R"({"added_tokens":[{"id":0,"content":"<s>","special":true,"lstrip":true,"rstrip":false,)"
                            R"("single_word":false,"normalized":false}],)";
  const std::string bpe =
      added +
      R"("normalizer":{"type":"NFC"},"pre_tokenizer":{"type":"Sequence","pretokenizers":[{"type":"Digits",)"
      R"("individual_digits":true},{"type":"Split","pattern":{"Regex":"\\s+(?!\\S)|[a-z]{1,3}"},"behavior":"Isolated",)"
      R"("invert":false},{"type":"ByteLevel","add_prefix_space":true,"use_regex":true}]},"decoder":{"type":"ByteLevel"},)"
      R"("post_processor":{"type":"RobertaProcessing","cls":["<s>",0],"sep":["<s>",0]},"model":{"type":"BPE",)"
      R"("ignore_merges":true,"vocab":{"<s>":0,"a":1,"b":2,"ab":3,"Ġ":4,"Ġab":5},"merges":["a b",["Ġ","ab"]]}})";
  const std::string unigram =
      added +
      R"("normalizer":{"type":"Sequence","normalizers":[{"type":"NFKD"},{"type":"Precompiled","precompiled_charsmap":)"
      R"("BAAAAAAAAABh"},{"type":"Strip","strip_left":true,"strip_right":true},{"type":"Prepend","prepend":"a"},)"
      R"({"type":"Replace","pattern":{"String":"b"},"content":"ab"}]},"pre_tokenizer":{"type":"Metaspace",)"
      R"("replacement":"▁","prepend_scheme":"first","split":true},"decoder":{"type":"Sequence","decoders":[)"
      R"({"type":"Replace","pattern":{"String":"ab"},"content":"b"},{"type":"ByteFallback"},{"type":"Fuse"},)"
      R"({"type":"Strip","content":"a","start":1,"stop":0}]},"post_processor":{"type":"TemplateProcessing","single":)"
      R"([{"Sequence":{}},{"SpecialToken":{"id":"s"}}],"special_tokens":{"s":{"ids":[0]}}},"model":{"type":"Unigram",)"
      R"("unk_id":1,"byte_fallback":true,"vocab":[["<s>",0],["<unk>",0],["a",-1],["▁",-2],["ab",-1.5],["<0x31>",0]]}})";
  return {divided("{}", bpe), divided(R"({"clean_up_tokenization_spaces":true})", unigram),
          divided(R"({"tokenizer_class":"Qwen2Tokenizer","eos_token":{"content":"<e>"},"additional_special_tokens":)"
                  R"(["<x>"],"added_tokens_decoder":{"6":{"content":"<e>","single_word":true,"normalized":true}}})",
                  bpe),
          divided(R"({"tokenizer_class":"T5Tokenizer","extra_ids":2})", unigram)};
}

/// tokenizer_config.json, and then tokenizer.model.
inline Seeds sentencepiece_seeds() {
  const auto field = [](int number, const std::string& bytes) {
    return little_endian(number << 3 | 2, 1) + little_endian(bytes.size(), 1) + bytes;
  };
  const auto model = [&](char kind) {
    std::string bytes;
    for (const auto& [text, type] : std::initializer_list<std::pair<const char*, char>>{{"<unk>", 2},
                                                                                        {"<s>", 3},
                                                                                        {"</s>", 3},
                                                                                        {"<0x31>", 6},
                                                                                        {"<u>", 4},
                                                                                        {"a", 1},
                                                                                        {"b", 1},
                                                                                        {"▁", 1},
                                                                                        {"ab", 1}}) {
      bytes += field(1, field(1, text) + '\x15' + little_endian(0xbf800000, 4) + '\x18' + type);
    }
    const std::string byte_fallback = "\x98\2\1";
    return bytes + field(2, '\x18' + (kind + byte_fallback)) + field(3, field(2, little_endian(4, 8) + "a") + "\x18\1");
  };
  return {divided("{}", model(1)),
          divided(R"({"legacy":false,"added_tokens_decoder":{"4":{"content":"<v>"}}})", model(2)),
          divided(R"({"tokenizer_class":"LlamaTokenizer","add_bos_token":true})", model(2)),
          divided(R"({"tokenizer_class":"T5Tokenizer","extra_ids":2})", model(1)),
          divided(R"({"tokenizer_class":"ChatGLMTokenizer"})", model(2))};
}

inline Seeds jinja_seeds() {
  return {
      "{%- for m in messages if m.role != 'x' -%}{{ loop.index0 ~ m['role'] | upper + m.content.strip()[1:-1:2] }}"
      "{% if loop.last and not loop.first %}{% break %}{% elif m is string %}{% continue %}{% endif %}"
      "{% else %}{{ raise_exception('none') }}{% endfor %}{# note #}{% raw %}{{{% endraw %}",
      "{% macro f(a, n=2) %}{{ a * n }}{{ f(a, n - 1) if n > 0 }}{% endmacro %}{% set s = namespace(k=0) %}"
      "{% set a, b = 1, 2.5 %}{% set s.k = a // 1 % 3 ** 2 %}{% set t %}{{ f('é') }}{% endset %}{{ t ~ s.k ~ b / 2 }}",
      "{{ messages | map(attribute='role') | select('ne', 'a') | unique | sort(reverse=true) | join(', ') }}"
      "{{ messages | selectattr('role', 'equalto', 'user') | list | tojson(indent=2) | indent(1) | truncate(9) }}"
      "{% for k, v in {'a': [1, (2,)], 3: none} | items %}{{ k }}{{ v | default(0) | string | center(5) }}{% endfor %}",
      "{{ '%5.2f %-3s %d' % (1.5, 'a', 7) }}{{ '{0}{x}'.format(1, x=2) }}{{ 'a b'.rsplit(' ', 1)[0].zfill(3) }}"
      "{{ range(1, 9, 2) | batch(3, 0) | first | sum }}{{ '7' | int(0, 10) }}{{ 2.55 | round(1) }}"
      "{{ 'aXb'.replace('X', 'y', 1).title().find('b', 0) }}{{ 4 is divisibleby 2 }}{{ strftime_now('%d %b') }}"};
}

/// Every byte and then two longer tokens, in base64.
inline std::vector<std::string> ranked_tokens() {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::vector<std::string> tokens;
  tokens.reserve(258);
  for (size_t byte = 0; byte < 256; ++byte)
    tokens.push_back(std::format("{}{}==", kDigits[byte >> 2], kDigits[(byte & 3) << 4]));
  tokens.insert(tokens.end(), {"YWI=", "IGFi"});
  return tokens;
}

inline Seeds rank_file_seeds() {
  std::string lines;
  for (size_t rank = 0; const std::string& token : ranked_tokens()) lines += std::format("{} {}\n", token, rank++);
  return {divided(R"({"tokenizer_class":"ChatGLM4Tokenizer","added_tokens_decoder":{"258":{"content":"[gMASK]",)"
                  R"("special":true},"259":{"content":"<sop>","special":true},"260":{"content":"<e>"}}})",
                  lines)};
}

inline Seeds tekken_seeds() {
  std::string vocabulary;
  for (size_t rank = 0; const std::string& token : ranked_tokens()) {
    vocabulary += std::format(R"({}{{"rank":{},"token_bytes":"{}"}})", rank == 0 ? "" : ",", rank, token);
    ++rank;
  }
  const std::string start = R"({"config":{"pattern":" ?\\p{L}+|\\s+|.","default_vocab_size":261,)"
                            R"("default_num_special_tokens":4,"version":"v7"},"vocab":[)" +
                            vocabulary;
  return {divided("{}", start + "]}"),
          divided("{}", start + R"(],"special_tokens":[{"rank":0,"token_str":"<unk>"},{"rank":1,"token_str":"<s>"},)"
                                R"({"rank":2,"token_str":"</s>"}]})")};
}

inline Seeds python_call_seeds() {
  return {R"([f(a=1, b='x\'\n', c=[True, None, -2.5e3]), g()])", "f(a={'k': (1, 2), \"é\": null})\ng(s=\"\\u00e9\")"};
}

inline Seeds hub_address_seeds() {
  return {"https://huggingface.co/owner/name/resolve/refs%2Fpr%2F1/sub/model.safetensors?download=true",
          "hf.co/datasets/owner/name/viewer/subset/split", "hf://owner/name@v2/a/b.gguf",
          "https://huggingface.co/owner/name/tree/main?show_file_info=a%20b.gguf#top"};
}

/// One column of lists of strings, in one page: plain, and packed by Snappy.
inline Seeds parquet_seeds() {
  // Thrift's compact protocol, for numbers under 64.
  const auto number = [](size_t id, size_t value) { return little_endian(6 | id << 9 | value << 17, 3); };
  const auto group = [](size_t id, const std::string& fields) {
    return little_endian(12 | id << 9, 2) + fields + '\0';
  };
  const auto list = [](size_t id, const std::vector<std::string>& groups) {
    std::string bytes = little_endian(9 | id << 9 | (groups.size() << 4 | 12) << 16, 3);
    for (const std::string& fields : groups) bytes += fields + '\0';
    return bytes;
  };
  const auto sized = [](const std::string& bytes) { return little_endian(bytes.size(), 4) + bytes; };
  const std::string values = sized("\3\2") + sized("\4\1") + sized("ab") + sized("ab");
  const auto file = [&](size_t codec, const std::string& packed) {
    const std::string page =
        number(2, values.size()) + number(3, packed.size()) + group(5, number(1, 2) + number(2, 0)) + '\0' + packed;
    const std::string column =
        number(1, 6) + number(4, codec) + number(5, 2) + number(6, page.size()) + number(7, page.size()) + number(9, 4);
    const std::string footer =
        list(2, {number(5, 1), number(3, 2)}) + list(4, {list(1, {group(3, column)}) + number(3, 1)}) + '\0';
    return "PAR1" + page + footer + little_endian(footer.size(), 4) + "PAR1";
  };
  // The size, a literal of 18 bytes, and a copy of the last six.
  return {file(0, values), file(1, "\x18\x44" + values.substr(0, 18) + "\x09\x06")};
}

inline Seeds prompt_template_seeds() { return {R"(Say:\n{text}\t{{{n}}} \\ {list})", "{nothing}é{text}"}; }

inline Seeds csv_seeds() {
  return {"\xEF\xBB\xBFprompt,completion\r\n\"a, \"\"b\"\"\r\nc\",é\r\n,\r\nx,y\r\n",
          "sep=;\nA title\n\ninstruction; input; output\na; b; \"[\"\"c\"\",\"\"d\"\"]\"\n",
          "input_ids\tlabels\t\n[1,2]\t[-100,2]\t\ninput_ids\tlabels\t\n", "text\none, two\n\"three\"\n",
          "messages|tools\n\"[{\"\"role\"\":\"\"user\"\",\"\"content\"\":\"\"a\"\"}]\"|[{}]\n"};
}

inline Seeds json_rows_seeds() {
  return {R"({"messages":[{"role":"user","content":"a\u00e9\n"}],"system":"s","tools":[{"a":1}]})"
          "\r\n\n"
          R"({"input_ids":[1,2],"labels":[-100,2],"attention_mask":[1,1]})",
          R"([{"conversations":[{"from":"human","value":"a"},{"from":"gpt","value":"b"}]},)"
          R"({"instruction":"i","input":null,"output":["a","b"],"history":[["q","a"]]}])",
          "{\n"
          R"("prompt":[{"role":"user","content":"a"}],"chosen":[{"role":"assistant","content":"b"}],"rejected":)"
          R"([{"role":"assistant","content":"c"}],"chat_template_kwargs":"{\"a\":true}"})"
          R"({"chosen_ids":[1],"rejected_ids":[2]}{"prompt":"p","completion":"c"}{"text":"t"})"};
}

}  // namespace pintpot::fuzzing
