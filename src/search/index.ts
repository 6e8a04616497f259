export { parseSearchResult } from "./parse-result.js";
export type { SearchNode, SearchResult } from "./result.js";
export { treeSearch } from "./search.js";
export type { TreeSearchOptions } from "./settings.js";
