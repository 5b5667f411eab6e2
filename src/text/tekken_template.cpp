#include "text/tekken_template.h"

#include "text/tokenizer/document.h"

namespace pintpot {
namespace {

/// Versions 7, 11 and 13 differ only in their tools and reasoning. Neighbouring messages of one role make one turn.
constexpr std::string_view kTekkenTurns = R"jinja(
{%- macro text(content) -%}
  {{- content if content is string else content | map(attribute='text') | join('\n\n') -}}
{%- endmacro -%}
{%- macro arguments(call) -%}
  {{- call.arguments if call.arguments is string else call.arguments | tojson -}}
{%- endmacro -%}
{%- set state = namespace(offer=none) -%}
{%- for message in messages -%}
  {%- if message.role == 'user' and (loop.first or loop.previtem.role != 'user') -%}
    {%- if version < 13 or state.offer is none %}{% set state.offer = loop.index0 %}{% endif -%}
  {%- endif -%}
{%- endfor -%}
<s>
{%- for message in messages -%}
  {%- set continues = not loop.first and loop.previtem.role == message.role -%}
  {%- set closes = loop.last or loop.nextitem.role != message.role -%}
  {%- if message.role == 'system' -%}
    [SYSTEM_PROMPT]{{ text(message.content) }}[/SYSTEM_PROMPT]
  {%- elif message.role == 'user' -%}
    {%- if tools and loop.index0 == state.offer -%}
      [AVAILABLE_TOOLS][
      {%- for tool in tools -%}
        {%- set f = tool.function or tool -%}
        {%- set entry = {'name': f.name, 'description': f.description or '', 'parameters': f.parameters or {} } -%}
        {{- {'type': 'function', 'function': entry} | tojson -}}{{- '' if loop.last else ', ' -}}
      {%- endfor -%}
      ][/AVAILABLE_TOOLS]
    {%- endif -%}
    {{- ('\n\n' if continues else '[INST]') ~ text(message.content) ~ ('[/INST]' if closes else '') -}}
  {%- elif message.role == 'assistant' -%}
    {{- '\n\n' if continues else '' -}}
    {%- if version >= 13 and message.reasoning_content %}[THINK]{{ message.reasoning_content }}[/THINK]{% endif -%}
    {{- text(message.content or '').rstrip(' ') -}}
    {%- for call in message.tool_calls or [] -%}
      {%- set f = call.function or call -%}
      {%- if version < 11 -%}
        {{- '[TOOL_CALLS][' if loop.first else ', ' -}}
        {{- '{"name": ' ~ (f.name | tojson) ~ ', "arguments": ' ~ arguments(f) -}}
        {{- (', "id": ' ~ (call.id | tojson) if call.id else '') ~ ('}]' if loop.last else '}') -}}
      {%- else -%}
        [TOOL_CALLS]{{ f.name }}{{ '[CALL_ID]' ~ call.id if version < 13 and call.id else '' }}[ARGS]{{ arguments(f) }}
      {%- endif -%}
    {%- endfor -%}
    {{- '</s>' if closes else '' -}}
  {%- elif message.role == 'tool' -%}
    [TOOL_RESULTS]{{ message.tool_call_id ~ '[TOOL_CONTENT]' if version < 13 else '' -}}
    {{- text(message.content) }}[/TOOL_RESULTS]
  {%- else -%}
    {{- raise_exception('the role ' ~ message.role ~ ' is not one of system, user, assistant and tool') -}}
  {%- endif -%}
{%- endfor -%}
)jinja";

}  // namespace

std::optional<std::string> tekken_template(const Path& tekken_json) {
  Json version;
  tokenizing::read_document(tekken_json, [&](JsonPath keys, const Json& value) {
    if (keys.size() == 2 && keys[0] == "config" && keys[1] == "version") version = value;
    return true;
  });
  if (version != "v7" && version != "v11" && version != "v13") return std::nullopt;
  return "{%- set version = " + version.get<std::string>().substr(1) + " -%}" + std::string(kTekkenTurns);
}

}  // namespace pintpot
