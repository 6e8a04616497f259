import { fileURLToPath } from "node:url";

const ownFolder = new URL("..", import.meta.url);

function isOthersFrame(line: string): boolean {
  if (!/^\s+at /.test(line)) return false;
  return (
    /[( ]node:|\(<anonymous>\)$/.test(line) || line.includes(ownFolder.href) || line.includes(fileURLToPath(ownFolder))
  );
}

/** Where a user's code failed, without the frames of Node and of whorl. Nothing, if that adds nothing to the message. */
export function usersStack({ name, message, stack = "" }: Error): string[] {
  const lines = stack.split("\n").filter((line) => !isOthersFrame(line));
  const text = lines.join("\n");
  if (!text.startsWith(name) || !text.endsWith(message)) return text ? [text] : [];
  // Node tells only its own handler of uncaught errors where an ES module's syntax is wrong.
  return name === "SyntaxError" ? ["To see the line, run the module with node"] : [];
}
