// Prints whether `require` and `import` give the same values, for every entry point.
const subpaths = Object.keys(require("whorl/package.json").exports).filter((path) => !path.endsWith(".json"));

async function isShared(subpath) {
  const name = `whorl${subpath.slice(1)}`;
  const required = require(name);
  return Object.entries(await import(name)).every(([key, value]) => required[key] === value);
}

async function main() {
  for (const subpath of subpaths) if (!(await isShared(subpath))) return subpath;
  return "shared";
}

main().then(console.log);
