import type { ChatMessage } from "../../llm/types.js";
import type { Table } from "../events.js";

/** A message's later lines are indented, so that none of them can pass for another message. */
function textOf({ role, content, reasoning_content, tool_calls = [] }: ChatMessage): string[] {
  const parts = [
    ...(reasoning_content ? [`${role} thinks: ${reasoning_content}`] : []),
    ...(content || tool_calls.length === 0 ? [`${role}: ${content}`] : []),
    ...tool_calls.map(({ function: call }) => `${role} calls: ${call.name}(${call.arguments})`),
  ];
  return parts.map((part) => part.replaceAll("\n", "\n  "));
}

/** For readers that know only cells: the transcripts become a last column of text. */
export function cellsOf({ columns, rows, transcripts }: Table): Pick<Table, "columns" | "rows"> {
  if (!transcripts) return { columns, rows };
  return {
    // A reward may have the name.
    columns: [...columns, columns.includes("transcript") ? "transcript (text)" : "transcript"],
    rows: rows.map((row, index) => [...row, transcripts[index]?.flatMap(textOf).join("\n") ?? null]),
  };
}
