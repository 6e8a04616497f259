// The tool format of a model whose chat template has none. It is Jinja that rewrites `messages` before the template
// reads them, so that transformers and llama.cpp give an exported model the same prompts.
// Tuned models have learned this very text: changing it changes their prompts.

interface Abilities {
  /** Where the template takes tools, if it lists them itself, asks for Hermes's calls and shows results. */
  toolsVariable: string | undefined;
  showsResults: boolean;
  showsSystem: boolean;
}

/** Leaves out what clients add to every schema, which would cost tokens and differ from one client to the next. */
const listTools = String.raw`
  {%- if tools %}
    {%- set whorl.text = "Tools:\n" %}
    {%- for tool in tools %}
      {%- set whorl.schema = "" %}
      {%- for key, value in (tool.function.parameters or {}).items() %}
        {%- if key not in ["$schema", "type"] and not (key == "additionalProperties" and not value) %}
          {%- set whorl.schema = whorl.schema + (", " if whorl.schema else "") + (key | tojson) + ": " + (value | tojson) %}
        {%- endif %}
      {%- endfor %}
      {%- set whorl.text = whorl.text + tool.function.name + ": " %}
      {%- if tool.function.description %}
        {%- set whorl.text = whorl.text + tool.function.description + " " %}
      {%- endif %}
      {%- set whorl.text = whorl.text + "{" + whorl.schema + "}\n" %}
    {%- endfor %}
    {%- set whorl.text = whorl.text + 'To call one, write:\n<tool_call>\n{"name": ..., "arguments": {...}}\n</tool_call>' %}
    {%- if messages[0].role == "system" %}
      {%- set whorl.text = messages[0].content + "\n\n" + whorl.text %}
      {%- set messages = messages[1:] %}
    {%- endif %}
    {%- set messages = [{"role": "system", "content": whorl.text}] + messages %}
    {%- set tools = none %}
  {%- endif %}`;

const writeCalls = String.raw`
    {%- for call in message.tool_calls or [] %}
      {%- set given = call.function.arguments if call.function.arguments is string else call.function.arguments | tojson %}
      {%- set whorl.text = whorl.text + ("\n" if whorl.text else "") + '<tool_call>\n{"name": "' + call.function.name %}
      {%- set whorl.text = whorl.text + '", "arguments": ' + given + "}\n</tool_call>" %}
    {%- endfor %}`;

/** Results become the user's words, and turns of one role are joined, since many templates need the roles to alternate. */
const writeResults = (showsSystem: boolean) => String.raw`
    {%- if message.role == "tool" %}
      {%- set whorl.text = "<tool_response>\n" + whorl.text + "\n</tool_response>" %}
    {%- endif %}
    {%- if message.role in ${showsSystem ? '["tool"]' : '["tool", "system"]'} %}
      {%- set whorl.role = "user" %}
    {%- endif %}
    {%- if whorl.messages and whorl.messages[-1].role == whorl.role %}
      {%- set whorl.text = whorl.messages[-1].content + "\n" + whorl.text %}
      {%- set whorl.messages = whorl.messages[:-1] %}
    {%- endif %}`;

/** It changes nothing in a conversation that the template can show as it is. */
export function toolPrelude({ toolsVariable, showsResults, showsSystem }: Abilities): string {
  const alias = toolsVariable === "tools" ? "" : `\n  {%- set ${toolsVariable} = tools or ${toolsVariable} %}`;
  return `{%- set whorl = namespace(needed=false, messages=[], schema="", role="", text="") %}
{%- for message in messages %}
  {%- if tools or message.tool_calls${showsResults ? "" : ' or message.role == "tool"'} %}
    {%- set whorl.needed = true %}
  {%- endif %}
{%- endfor %}
{%- if whorl.needed %}${toolsVariable ? alias : listTools}
  {%- for message in messages %}
    {%- set whorl.role = message.role %}
    {%- set whorl.text = message.content or "" %}${writeCalls}${toolsVariable ? "" : writeResults(showsSystem)}
    {%- set turn = {"role": whorl.role, "content": whorl.text, "reasoning_content": message.reasoning_content or none} %}
    {%- set whorl.messages = whorl.messages + [turn] %}
  {%- endfor %}
  {%- set messages = whorl.messages %}
{%- endif %}
`;
}
