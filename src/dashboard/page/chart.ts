// A card with one chart. It is drawn only while it is in sight.
import type { Range } from "../api.js";
import { fill, h } from "./dom.js";
import { formatCount, formatNumber } from "./format.js";
import { dataOf, type Line, type Look, optionsOf, type Scales } from "./plot.js";
import { showTip } from "./tip.js";
import { swatch } from "./widgets.js";

const darkness = matchMedia("(prefers-color-scheme: dark)");
const charts = new WeakMap<Element, Chart>();
const sight = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) charts.get(target)?.setVisible(isIntersecting);
  },
  { rootMargin: "200px" },
);
const sizes = new ResizeObserver((entries) => {
  for (const { target } of entries) charts.get(target)?.resize();
});

export class Chart {
  readonly element: HTMLElement;
  readonly #area = h("div.plot");
  readonly #tip = h("div.tip", { hidden: true });
  readonly #latest = h("div.latest");
  readonly #fault = h("span.badge.bad");
  readonly #scales: Scales;
  readonly #onZoom: (range: Range | undefined) => void;
  #lines: readonly Line[] = [];
  #look: Look = { smoothing: 0, range: undefined };
  #plot: { chart: uPlot; key: string } | undefined;
  #visible = false;
  #drawn = false;

  constructor(title: string, scales: Omit<Scales, "logarithmic">, onZoom: (range: Range | undefined) => void) {
    this.#scales = { ...scales, logarithmic: false };
    this.#onZoom = onZoom;
    const toggle = (text: string, hint: string, act: (on: boolean) => void) => {
      const button = h("button.quiet", { title: hint, ariaPressed: "false" }, text);
      button.onclick = () => {
        button.ariaPressed = String(button.ariaPressed !== "true");
        act(button.ariaPressed === "true");
      };
      return button;
    };
    const log = toggle("log", "Logarithmic scale", (on) => {
      this.#scales.logarithmic = on;
      this.#invalidate();
    });
    const wide = toggle("wide", "Use the whole width", (on) => this.element.classList.toggle("wide", on));
    const head = h("header", {}, h("h3.clipped", { title }, title), this.#fault, log, wide);
    this.element = h("section.card.chart", { ariaLabel: title }, head, this.#area, this.#latest, this.#tip);
    this.#area.ondblclick = () => onZoom(undefined);
    charts.set(this.#area, this);
    sight.observe(this.#area);
    sizes.observe(this.#area);
  }

  show(lines: readonly Line[], look: Look): void {
    const isSame = (line: Line, at: number) =>
      line.curve === this.#lines[at]?.curve && line.colour === this.#lines[at].colour;
    const isLookSame = JSON.stringify(look) === JSON.stringify(this.#look);
    if (isLookSame && lines.length === this.#lines.length && lines.every(isSame)) return;
    [this.#lines, this.#look] = [lines, look];
    const faults = lines.reduce((total, { curve }) => total + curve.nonFinite, 0);
    this.#fault.textContent = faults > 0 ? `${formatCount(faults)} not finite` : "";
    const lastOf = ({ name, colour, curve: { y } }: Line) =>
      y.length > 0 &&
      h(
        "span",
        { title: `The last point of ${name}` },
        swatch(colour),
        this.#scales.dated && `${name} `,
        this.#format(y.at(-1) as number),
      );
    fill(this.#latest, lines.map(lastOf));
    this.#invalidate();
  }

  /** The same points, in another zoom or smoothing. */
  setLook(look: Look): void {
    this.show(this.#lines, look);
  }

  setVisible(visible: boolean): void {
    this.#visible = visible;
    this.#draw();
  }

  resize(): void {
    if (this.#area.clientWidth > 0) this.#plot?.chart.setSize(this.#size());
  }

  dispose(): void {
    sight.unobserve(this.#area);
    sizes.unobserve(this.#area);
    darkness.removeEventListener("change", this.#repaint);
    this.#plot?.chart.destroy();
  }

  readonly #repaint = () => this.#plot?.chart.redraw(false);
  #size = () => ({ width: this.#area.clientWidth, height: this.#area.clientHeight });
  #format = (value: number) => (this.#scales.formatY ?? formatNumber)(value);

  #invalidate(): void {
    this.#drawn = false;
    this.#draw();
  }

  #draw(): void {
    if (this.#drawn || !this.#visible) return;
    this.#drawn = true;
    const data = dataOf(this.#lines, this.#look, this.#scales);
    const key = JSON.stringify([this.#scales.logarithmic, this.#lines.map(({ colour }) => colour)]);
    if (this.#plot?.key === key) return void this.#plot.chart.setData(data);
    this.#plot?.chart.destroy();
    const options: uPlot.Options = {
      ...optionsOf(
        () => this.#lines,
        () => this.#look.range,
        this.#scales,
      ),
      ...this.#size(),
      cursor: {
        y: false,
        points: { show: false },
        drag: { x: true, y: false, setScale: false, dist: 4 },
        sync: { key: String(this.#scales.dated), filters: { pub: (type) => type === "mousemove" } },
      },
      hooks: {
        setSelect: [(plot) => this.#zoomTo(plot)],
        setCursor: [(plot) => showTip(this.#tip, plot, this.#lines, this.#scales)],
      },
    };
    this.#plot = { chart: new uPlot(options, data, this.#area), key };
    darkness.addEventListener("change", this.#repaint);
  }

  #zoomTo(plot: uPlot): void {
    const { left, width } = plot.select;
    const [from, to] = [Math.floor(plot.posToVal(left, "x")), Math.ceil(plot.posToVal(left + width, "x"))];
    plot.setSelect({ left: 0, top: 0, width: 0, height: 0 }, false);
    if (width > 0) this.#onZoom({ from, to });
  }
}
