import { h } from "./dom.js";

export const swatch = (colour: string) => h("span.swatch", { style: { "--colour": colour } });

export const runLabel = ({ name, colour }: { name: string; colour: string }) =>
  h("span.run-label", { title: name }, swatch(colour), h("span.clipped", {}, name));

export function emptyState(title: string, hint: string, command?: string): HTMLElement {
  return h("div.empty", {}, h("h2", {}, title), h("p", {}, hint), command && h("code", {}, command));
}

export function checkbox(label: string, checked: boolean, onChange: (checked: boolean) => void): HTMLElement {
  const input = h("input", { type: "checkbox", checked });
  input.onchange = () => onChange(input.checked);
  return h("label.control", {}, input, label);
}

export function searchBox(label: string, value: string, onInput: (text: string) => void): HTMLInputElement {
  const input = h("input", { type: "search", placeholder: label, ariaLabel: label, value, spellcheck: false });
  input.oninput = () => onInput(input.value);
  return input;
}

/** Whether `text` has any of the words in `filter`. */
export function passes(filter: string, text: string): boolean {
  const words = filter
    .toLowerCase()
    .split(/[\s,]+/)
    .filter(Boolean);
  return words.length === 0 || words.some((word) => text.toLowerCase().includes(word));
}

/** Steps through `count` things. It is made once and updated, so that it keeps the focus. */
export function pager(noun: string, onChange: (index: number, isLast: boolean) => void) {
  const slider = h("input", { type: "range", min: "0", ariaLabel: noun });
  const label = h("span.pager-label");
  const move = (by: number) => {
    slider.valueAsNumber += by;
    onChange(slider.valueAsNumber, slider.value === slider.max);
  };
  slider.oninput = () => move(0);
  const back = h("button", { ariaLabel: `Previous ${noun}`, onclick: () => move(-1) }, "‹");
  const on = h("button", { ariaLabel: `Next ${noun}`, onclick: () => move(1) }, "›");
  const element = h("div.control", {}, back, slider, on, label);
  const show = (index: number, count: number, text: string) => {
    slider.max = String(count - 1);
    if (!slider.matches(":active")) slider.value = String(index);
    [back.disabled, on.disabled, label.textContent] = [index <= 0, index >= count - 1, text];
  };
  return { element, show };
}

export function figureList(figures: [label: string, value: string][]): HTMLElement {
  return h(
    "dl.figures",
    {},
    figures.map(([label, value]) => h("div", {}, h("dt", {}, label), h("dd", {}, value))),
  );
}

/** Green above zero and red below, the stronger the nearer to `scale`. */
export function signedTint(value: number, scale: number, strongest = 30): string {
  const strength = Math.round(strongest * Math.min(1, Math.abs(value) / (scale || 1)));
  return `color-mix(in srgb, var(${value < 0 ? "--bad" : "--good"}) ${strength}%, transparent)`;
}
