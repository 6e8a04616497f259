export const hasDemonstration = (row: unknown): boolean =>
  typeof row === "object" && row !== null && ("completion" in row || "messages" in row);
