import type { FileEntry, TreeDetail, Trees } from "../api.js";
import { askAbout } from "./client.js";
import { fill, h, redrawing } from "./dom.js";
import { type Extremes, extremesOf, forestOf } from "./forest.js";
import { counted, formatCount, formatNumber, formatSigned } from "./format.js";
import { redraw } from "./place.js";
import type { View } from "./view.js";
import { emptyState, pager } from "./widgets.js";

function legendOf({ doubt, advantage, hasEntropies }: Extremes): HTMLElement[] {
  const measure = hasEntropies ? "Entropy" : "Surprise";
  return [
    h("span.control", {}, `${measure} 0`, h("span.ramp.doubt"), `${formatNumber(doubt, 2)} nats`),
    h("span.control", {}, `Advantage ${formatSigned(-advantage)}`, h("span.ramp.signed"), formatSigned(advantage)),
  ];
}

function promptCard({ prompt, model, segments, meanScore, generatedTokens }: Trees): HTMLElement {
  const leaves = segments.flatMap(({ leaf }) => leaf ?? []);
  const facts = [
    leaves.length === 1 ? "1 leaf" : `${formatCount(leaves.length)} leaves`,
    leaves.some(({ correct }) => correct !== null) && `${leaves.filter(({ correct }) => correct === 1).length} correct`,
    meanScore !== null && `mean score ${formatNumber(meanScore, 3)}`,
    counted(generatedTokens, "token"),
    model,
  ];
  return h("section.card.prompt", {}, h("div.prose", {}, prompt), h("p.dim", {}, facts.filter(Boolean).join(" · ")));
}

export function treesView(): View {
  let wanted = { id: "", index: 0 };
  const prompts = pager("prompt", (index) => {
    wanted.index = index;
    redraw();
  });
  const [legend, body] = [h("span.hint"), h("div.stack")];
  const draw = redrawing(body);
  return {
    element: h("div", {}, h("div.toolbar", {}, prompts.element, legend), body),
    async update({ files }) {
      const file = files[0] as FileEntry;
      if (wanted.id !== file.id) wanted = { id: file.id, index: 0 };
      const { count, index, trees } = await askAbout<TreeDetail>("trees", file, { index: wanted.index });
      prompts.show(index, count, `Prompt ${formatCount(index + 1)} of ${formatCount(count)}`);
      draw(trees, () => {
        if (typeof trees === "string") return emptyState("This line cannot be shown", trees);
        const extremes = extremesOf(trees.segments);
        fill(legend, legendOf(extremes));
        return [promptCard(trees), ...forestOf(trees.segments, extremes)];
      });
      return false;
    },
  };
}
