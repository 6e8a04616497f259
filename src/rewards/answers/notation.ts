const rewrites: [RegExp, string][] = [
  [/[\u2212\u2013]/g, "-"],
  // Thousands separators: 10,\!080 and 10{,}080 and 10\,080.
  [/\\!\s*/g, ""],
  [/\{,\}|(?<=\d)(?:\\,|[\u2009\u202f])(?=\d{3})/g, ","],
  // A matrix's row break is matched first, so that its second backslash starts nothing.
  [/(\\\\)|\\[,;: ]|\\q?quad\b|~/g, "$1 "],
  [/\\(?:left|right|displaystyle)(?![a-z])|\\[()[\]]|\\?[\p{Sc}%]|\*\*|`/gu, ""],
  [/\^ ?\\circ|\^\{\\circ\}|°/g, ""],
  [/\\[dt]frac/g, "\\frac"],
  // LaTeX lets an argument of one character go without braces.
  [/\\(frac|sqrt) ?(\w)/g, "\\$1{$2}"],
  [/(\\frac\{[^{}]*\}) ?(\w)/g, "$1{$2}"],
  [/([_^])\{(\w)\}/g, "$1$2"],
  [/(?<=\d) ?(?:\\times|\\cdot|×) ?10\^(?:\{([-+]?\d+)\}|([-+]?\d+))/g, "e$1$2"],
  [/\\(?:text|textbf|textrm|mbox|mathrm|mathbf) ?\{([^{}]*)\}/g, " $1 "],
  [/[^\S\n]+/g, " "],
];

/** One spelling for the many of a mathematical answer, without currency, percent and degree signs. For short texts. */
export function plainNotation(text: string): string {
  const plain = rewrites.reduce((result, [pattern, replacement]) => result.replace(pattern, replacement), text);
  return plain.trim().replace(/ ?\.$/, "");
}
