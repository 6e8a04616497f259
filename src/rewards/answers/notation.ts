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

function rewritten(text: string, rules: [RegExp, string][]): string {
  return rules.reduce((result, [pattern, replacement]) => result.replace(pattern, replacement), text);
}

/** One spelling for the many of a mathematical answer, without currency, percent and degree signs. For short texts. */
export function plainNotation(text: string): string {
  return rewritten(text, rewrites).trim().replace(/ ?\.$/, "");
}

const expressionRewrites: [RegExp, string][] = [
  [/^[a-z] ?(?:\\in\b|∈)/, ""],
  [/π|(?<![\\a-z])pi(?![a-z])/g, "\\pi"],
  [/∞|(?<![\\a-z])inf(?:inity)?(?![a-z])/g, "\\infty"],
  [/±/g, "\\pm"],
  [/∪/g, "\\cup"],
  [/(?:√|\\?sqrt) ?(?:\(([^()]*)\)|(\d+|[a-z]))/g, "\\sqrt{$1$2}"],
  // Multiplying by a letter or a root needs no sign.
  [/(?<=[\w})]) ?(?:\*|\\cdot|\\times) ?(?=[a-z(]|\\sqrt|\\pi)/gi, ""],
  [/\s/g, ""],
  // A fraction of single terms means the same with a slash, where nothing else is multiplied by it.
  [
    /(?<=^|[-+=,([&]|\\\\)\\frac\{((?:[\w.^]|\\pi|\\sqrt\{\w+\})+)\}\{(\d+|[a-z]|\\pi|\\sqrt\{\w+\})\}(?=$|[-+=,)\]&]|\\\\|\\end)/g,
    "$1/$2",
  ],
];

/** One spelling for an expression in plain notation, whether it was typed as LaTeX, Unicode or ASCII. No algebra. */
export function plainExpression(plain: string): string {
  return rewritten(plain, expressionRewrites);
}
