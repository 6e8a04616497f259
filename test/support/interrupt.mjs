// Preloaded into a command, this presses Ctrl-C at its first progress bar. A signal from the test's own process would
// come too late on a busy machine, or need a long run.
const write = process.stderr.write.bind(process.stderr);

process.stderr.write = (text, ...rest) => {
  if (String(text).includes("░")) {
    process.stderr.write = write;
    process.kill(process.pid, "SIGINT");
  }
  return write(text, ...rest);
};
