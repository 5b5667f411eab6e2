#include "convert/ollama/go_library.h"

#include <algorithm>
#include <format>
#include <ranges>

#include "convert/ollama/go_syntax.h"

namespace pintpot::ollama {
namespace {

/// Replaces each name, such as @BODY, since std::format would need every brace doubled.
std::string fill(std::string_view code, std::initializer_list<std::pair<std::string_view, std::string_view>> values) {
  std::string filled(code);
  for (const auto& [name, value] : values) {
    for (size_t at = 0; (at = filled.find(name, at)) != filled.npos; at += value.size()) {
      filled.replace(at, name.size(), value);
    }
  }
  return filled;
}

constexpr std::string_view kPythonSpace =
    R"(" " "\n" "\t" "\r" "\v" "\f" "\x1c" "\x1d" "\x1e" "\x1f" "\u0085" "\u00a0" "\u1680" "\u2000" "\u2001" "\u2002" )"
    R"("\u2003" "\u2004" "\u2005" "\u2006" "\u2007" "\u2008" "\u2009" "\u200a" "\u2028" "\u2029" "\u202f" "\u205f" )"
    R"("\u3000")";

constexpr std::string_view kTrimLeft = R"(
{{- range len $text }}{{ $c := printf "%.1s" $text }}
{{- if eq $c @SPACE }}{{ $text = slice $text (len $c) }}{{ else }}{{ break }}{{ end }}{{ end }})";

// Go's templates cannot subtract, so the length minus one is taken as the length after the first byte.
constexpr std::string_view kTrimRight = R"(
{{- $cut := $text }}{{ range len $text }}{{ $cut = slice $cut 0 (len (slice $cut 1)) }}{{ $c := slice $text (len $cut) }}
{{- if eq $c @SPACE }}{{ $text = $cut }}{{ else if gt (len $c) 2 }}{{ break }}{{ end }}{{ end }})";

// Go escapes five characters that Python leaves alone. $skip holds the bytes that have been printed ahead.
constexpr std::string_view kRestyleJson = R"(
{{- $quote := "" }}{{ $skip := "" }}{{ $line := "\n" }}
{{- range $i := len . }}{{ $rest := slice $ $i }}{{ $c := slice $rest 0 1 }}
{{- if $skip }}{{ $skip = slice $skip 1 }}
{{- else if eq $c `\` }}{{ $code := printf "%.6s" $rest }}{{ $skip = slice $code 1 }}
  {{- if eq $code `\u003c` }}<{{ else if eq $code `\u003e` }}>{{ else if eq $code `\u0026` }}&
  {{- else if eq $code `\u2028` }}{{ "\u2028" }}{{ else if eq $code `\u2029` }}{{ "\u2029" }}
  {{- else }}{{ $skip = slice $rest 1 2 }}{{ if or (ne $skip `"`) (eq $quote `"`) }}\{{ end }}{{ $skip }}{{ end }}
{{- else if and $quote (eq $c `"`) }}{{ $quote }}{{ $quote = "" }}
{{- else if $quote }}{{ if eq $c $quote }}\{{ end }}{{ $c }}
{{- else if eq $c `"` }}{{ $quote = $c }}@QUOTE{{ $quote }}@CASES
{{- else if eq $c "," ":" }}{{ $c }}@SPACE
{{- else }}{{ $c }}{{ end }}{{ end }})";

constexpr std::string_view kIndentCases = R"(
{{- else if eq (printf "%.2s" $rest) "{}" "[]" }}{{ slice $rest 0 2 }}{{ $skip = $c }}
{{- else if eq $c "{" "[" }}{{ $line = printf "%s%@INDENTs" $line "" }}{{ $c }}{{ $line }}
{{- else if eq $c "}" "]" }}{{ $line = slice $line 0 (len (slice $line @INDENT)) }}{{ $line }}{{ $c }}
{{- else if eq $c "," }},{{ $line }})";

// Python takes double quotes only for a string that has single ones and no others.
constexpr std::string_view kPythonQuote = R"(
  {{- $single := false }}{{ $double := false }}{{ $escaped := false }}
  {{- range $j := len $rest }}{{ $d := slice (slice $rest $j) 0 1 }}
  {{- if $escaped }}{{ $double = or $double (eq $d `"`) }}{{ $escaped = false }}
  {{- else if and $j (eq $d `"`) }}{{ break }}
  {{- else }}{{ $escaped = eq $d `\` }}{{ $single = or $single (eq $d "'") }}{{ end }}{{ end }}
  {{- if or $double (not $single) }}{{ $quote = "'" }}{{ end }})";

constexpr std::string_view kPythonCases = R"(
{{- else if eq $c "t" }}True{{ $skip = "rue" }}
{{- else if eq $c "f" }}False{{ $skip = "alse" }}
{{- else if eq $c "n" }}None{{ $skip = "ull" }})";

/// Ollama forgets the order of an object's members. Signatures list the required ones first, so that order is used,
/// and then the alphabet's.
std::string for_each_member(std::string_view object, std::string_view body) {
  return fill(R"(
{{- range $wanted := $required }}{{ range $key, $value := @OBJECT }}{{ if eq $key $wanted }}@BODY{{ end }}{{ end }}{{ end }}
{{- range $key, $value := @OBJECT }}{{ $is_optional := true }}
{{- range $required }}{{ if eq . $key }}{{ $is_optional = false }}{{ end }}{{ end }}
{{- if $is_optional }}@BODY{{ end }}{{ end }})",
              {{"@OBJECT", object}, {"@BODY", body}});
}

}  // namespace

std::string JsonStyle::print(const Json& value) const {
  if (indent > 0) return dump_json(value, static_cast<int>(indent));
  std::string text;
  for (const char c : dump_json(value)) {
    text += is_python && c == '"' ? '\'' : c;
    if (c == ',' || c == ':') text += space;
  }
  return text;
}

std::string GoLibrary::call(std::string_view name, const std::string& body, std::string_view argument) {
  auto found = std::ranges::find(definitions_, body, &Definition::body);
  if (found == definitions_.end()) {
    const bool is_taken = std::ranges::count(definitions_, name, &Definition::name) > 0;
    found = definitions_.insert(found,
                                {is_taken ? std::format("{} {}", name, definitions_.size()) : std::string(name), body});
  }
  return std::format(R"({{{{ template "{}" {} }}}})", found->name, argument);
}

std::string GoLibrary::trimmed(std::string_view text, Trim left, Trim right) {
  if (left == Trim::kNothing && right == Trim::kNothing) return std::format("{{{{ {} }}}}", text);
  std::string body = "{{ $text := . }}";
  for (const auto& [trim, code] : {std::pair(left, kTrimLeft), {right, kTrimRight}}) {
    if (trim != Trim::kNothing) body += fill(code, {{"@SPACE", trim == Trim::kSpace ? kPythonSpace : R"("\n")"}});
  }
  constexpr std::array kNames = {"nothing", "newlines", "space"};
  return call(std::format("trim {}, {}", kNames[static_cast<size_t>(left)], kNames[static_cast<size_t>(right)]),
              body + "{{ $text }}", text);
}

std::string GoLibrary::styled(std::string_view json, const JsonStyle& style) {
  const std::string cases = style.indent > 0 ? fill(kIndentCases, {{"@INDENT", std::to_string(style.indent)}})
                                             : std::string(style.is_python ? kPythonCases : "");
  const std::string space = std::format("{{{{ {} }}}}", go_string(style.space));
  return call(
      style.name,
      fill(kRestyleJson, {{"@QUOTE", style.is_python ? kPythonQuote : ""}, {"@CASES", cases}, {"@SPACE", space}}),
      json);
}

std::string GoLibrary::today(std::string_view format) {
  constexpr auto kMonths =
      std::to_array<std::string_view>({"January", "February", "March", "April", "May", "June", "July", "August",
                                       "September", "October", "November", "December"});
  std::string body = R"({{ $month := slice . 5 7 }}{{ $name := "" }})";
  for (size_t i = 0; i < kMonths.size(); ++i) {
    body += fill(
        "\n"
        R"({{- if eq $month "@NUMBER" }}{{ $name = "@NAME" }}{{ end }})",
        {{"@NUMBER", std::format("{:02}", i + 1)}, {"@NAME", kMonths[i]}});
  }
  constexpr std::string_view kDirectives = "YmdBb";
  constexpr std::array kActions = {"{{ slice . 0 4 }}", "{{ $month }}", "{{ slice . 8 10 }}", "{{ $name }}",
                                   "{{ slice $name 0 3 }}"};
  for (size_t at = 0; (at = format.find('%')) != format.npos; format.remove_prefix(at + 2)) {
    const size_t directive = at + 1 < format.size() ? kDirectives.find(format[at + 1]) : format.npos;
    if (directive == format.npos) return "";
    body += go_literal(format.substr(0, at)) + kActions[directive];
  }
  return call("today", body + go_literal(format), "currentDate");
}

std::string GoLibrary::definitions_for(std::string_view code) const {
  std::string text;
  // A definition calls only earlier ones.
  for (const auto& [name, body] : std::views::reverse(definitions_)) {
    const std::string use = std::format(R"(template "{}")", name);
    if (code.find(use) == code.npos && text.find(use) == text.npos) continue;
    text += std::format("\n{{{{- define \"{}\" }}}}{}{{{{ end }}}}", name, body);
  }
  return text;
}

std::string describe_tool() {
  // A property's fields get the order that transformers gives them, unless it has others too.
  const std::string properties = for_each_member("$schema.Properties", R"(
  {{- $whole := json $value }}{{ $fields := "" }}
  {{- with $value.Type }}{{ $fields = print `,"type":` (json .) }}{{ end }}
  {{- with $value.Items }}{{ $fields = print $fields `,"items":` (json .) }}{{ end }}
  {{- with $value.Enum }}{{ $fields = print $fields `,"enum":` (json .) }}{{ end }}
  {{- with $value.Description }}{{ $fields = print $fields `,"description":` (json .) }}{{ end }}
  {{- if eq (len $fields) (len (slice $whole 1)) }}{{ $whole = print "{" (slice $fields 1) "}" }}{{ end }}
  {{- $members = print $members (and $members ",") (json $key) ":" $whole }})");
  return fill(R"(
{{- $schema := $tool.Function.Parameters }}{{ $required := $schema.Required }}{{ $members := "" }}@PROPERTIES
{{- $members = print `"type":` (json $schema.Type) `,"properties":{` $members "}" }}
{{- if ne (json $required) "null" }}{{ $members = print $members `,"required":` (json $required) }}{{ end }}
{{- with $schema.Defs }}{{ $members = print `"$defs":` (json .) "," $members }}{{ end }}
{{- $parameters_json := "{}" }}{{ if or $schema.Type $schema.Properties }}{{ $parameters_json = print "{" $members "}" }}{{ end }}
{{- $members = print `"name":` (json $tool.Function.Name) }}
{{- with $tool.Function.Description }}{{ $members = print $members `,"description":` (json .) }}{{ end }}
{{- if ne $parameters_json "{}" }}{{ $members = print $members `,"parameters":` $parameters_json }}{{ end }}
{{- $function_json := print "{" $members "}" }}
{{- $tool_json := print `{"type":"function","function":` $function_json "}" }})",
              {{"@PROPERTIES", properties}});
}

std::string for_each_argument(std::string_view body) {
  return R"({{ $required := 0 }}{{ range $.Tools }}{{ if eq .Function.Name $call.Function.Name }})"
         "{{ $required = .Function.Parameters.Required }}{{ end }}{{ end }}" +
         for_each_member("$call.Function.Arguments", body);
}

}  // namespace pintpot::ollama
