import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { calibrationMetrics } from "../../src/calibration/metrics.js";
import { backtest, searchLines, served, start, train, updates } from "../dashboard/support.js";
import { launchChromium } from "../support/browser.js";

let browser: Awaited<ReturnType<typeof launchChromium>>;
beforeAll(async () => {
  browser = await launchChromium();
});
afterAll(() => browser.close());

const eventually = (read) => expect.poll(read);

/** The test fails if the page throws, breaks its policy, or asks anything of another origin. */
async function opened(url, options = {}) {
  const page = await browser.newPage({ viewport: { width: 1280, height: 900 }, ...options });
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("console", (message) => {
    if (message.type() === "error" && !message.text().startsWith("Failed to load resource"))
      faults.push(message.text());
  });
  page.on("request", (request) => new URL(request.url()).origin === new URL(url).origin || faults.push(request.url()));
  onTestFinished(async () => {
    await page.close();
    expect(faults).toEqual([]);
  });
  await page.goto(url);
  const texts = (selector) => eventually(() => page.locator(selector).allTextContents());
  return { page, texts, tab: (name) => page.locator("nav").getByText(name).click() };
}

/** The share of the chart's height between its highest and lowest pixels of about this colour; 0 if there are none. */
const inkOf = (chart, colour) =>
  chart.locator("canvas").evaluate((canvas, colour) => {
    const { data, width, height } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    const rows = [];
    for (let at = 0; at < data.length; at += 4)
      if (data[at + 3] > 0 && colour.every((level, channel) => Math.abs(data[at + channel] - level) < 25))
        rows.push(Math.floor(at / 4 / width));
    return rows.length > 0 ? (rows.at(-1) - rows[0] + 1) / height : 0;
  }, colour);
const [blue, orange] = [
  [0x3b, 0x82, 0xf6],
  [0xf0, 0x82, 0x1e],
];

test("runs appear, grow, overlay and finish while the page is open, and outlast the server", async () => {
  const { url, write, stop } = await served();
  const { page, texts } = await opened(url);
  await texts(".empty h2").toEqual(["No runs yet"]);
  write("a/metrics.jsonl", [start(), ...updates(1, 50, (step) => ({ loss: step, kl: step === 7 ? "NaN" : 0 }))]);
  const loss = page.getByLabel("train/loss");
  await eventually(() => inkOf(loss, blue)).toBeGreaterThan(0.5);
  await texts(".chart .badge.bad").toEqual(["1 not finite", ""]);

  write("b/metrics.jsonl", [start(), ...updates(1, 5, (step) => ({ loss: -step }))]);
  write("a/metrics.jsonl", [
    train(51, { loss: 0.125 }),
    { type: "warning", message: "Entropy has collapsed" },
    { type: "finish", outcome: "failed" },
  ]);
  await texts('[aria-label="train/loss"] .latest > span').toEqual(["0.125", "-5"]);
  await texts(".sidebar .state").toEqual(["failed", "running"]);
  await texts(".warning").toEqual(["aStep 51: Entropy has collapsed"]);
  expect(await inkOf(loss, orange)).toBeGreaterThan(0);

  await page.getByLabel("Filter curves").fill("loss");
  await page.getByLabel("a", { exact: true }).uncheck();
  await texts(".latest > span").toEqual(["-5"]);
  expect(await inkOf(loss, blue)).toBe(0);
  await loss.getByText("log").click();
  await page.reload();
  await texts(".latest > span").toEqual(["-5"]);
  expect(await page.getByLabel("Filter curves").inputValue()).toBe("loss");
  await page.getByRole("button", { name: "none" }).click();
  await texts(".empty h2").toEqual(["No run is chosen"]);
  await page.getByRole("button", { name: "latest" }).click();
  await texts(".latest > span").toEqual(["0.125", "-5"]);

  await stop();
  await texts("[role=status]").toEqual(["disconnected"]);
  await texts(".latest > span").toEqual(["0.125", "-5"]);
});

test("a spike in a large run is drawn, and zooming in finds its row", async () => {
  const { url, write } = await served();
  write(
    "metrics.jsonl",
    updates(1, 100_000, (step) => ({ loss: step === 50_000 ? 1000 : 1 })),
  );
  const { page, texts } = await opened(url);
  const loss = page.getByLabel("train/loss");
  await eventually(() => inkOf(loss, blue)).toBeGreaterThan(0.5);
  const pointAt = async (share) => {
    const { x, y, width } = await loss.locator(".u-over").boundingBox();
    await page.mouse.move(x + share * width, y + 30);
  };
  let [from, to] = [0, 100_000];
  while (to - from > 50) {
    const spike = (50_000 - from) / (to - from);
    await pointAt(spike - 0.03);
    await page.mouse.down();
    await pointAt(spike + 0.03);
    const before = await page.locator(".hint").textContent();
    await page.mouse.up();
    await texts(".hint").not.toEqual([before]);
    [from, to] = (await page.locator(".hint").textContent()).replaceAll(",", "").match(/\d+/g).map(Number);
  }
  await pointAt((50_000 - from) / (to - from));
  await texts(".tip :is(b, .dim)").toEqual(["1,000", "step 50,000"]);
  await loss.locator(".u-over").dblclick();
  await texts(".hint").toEqual(["Drag across a chart to zoom"]);
});

test("extreme values are drawn on both scales", async () => {
  const { url, write } = await served();
  const curves = {
    exploding: [1e-3, 1e40, 1e300],
    widest: [-1.7e308, 0, 1.7e308],
    tiny: [5e-324, 1e-300, 3e-300],
    close: [1e15, 1e15 + 0.125, 1e15],
    zero: [0, 0, 0],
    lost: ["NaN", "NaN", "NaN"],
  };
  const at = (step) => Object.fromEntries(Object.entries(curves).map(([name, values]) => [name, values[step - 1]]));
  write("metrics.jsonl", updates(1, 3, at));
  const { page, texts } = await opened(url);
  await texts(".latest").toEqual(["1e+300", "1.7e+308", "3e-300", "1e+15", "0", ""]);
  const inks = (names) =>
    eventually(() => Promise.all(names.map(async (name) => (await inkOf(page.getByLabel(`train/${name}`), blue)) > 0)));
  await inks(["exploding", "tiny", "close", "zero"]).toEqual([true, true, true, true]);
  for (const button of await page.getByRole("button", { name: "log" }).all()) await button.click();
  await inks(["exploding", "close", "zero"]).toEqual([true, true, false]);
});

test("configs are set side by side, and samples are paged and sorted", async () => {
  const { url, write } = await served();
  const table = (steps) => ({
    type: "table",
    name: "samples",
    steps,
    columns: ["step", "response", "total"],
    rows: [
      [steps, `low ${steps}`, 0],
      [steps, `high ${steps}`, 1],
    ],
  });
  for (const [name, rank] of [
    ["a", 8],
    ["b", 8],
    ["c", 16],
  ])
    write(`${name}/metrics.jsonl`, [start({ config: { seed: 0, lora: { rank } } })]);
  write("a/metrics.jsonl", [table(1), table(2)]);
  const { page, texts, tab } = await opened(url);
  await tab("configs");
  await texts("tbody :is(th, td)").toEqual(["lora.rank", "8", "8", "16", "seed", "0", "0", "0"]);
  await texts("mark").toEqual(["16"]);
  await page.getByLabel("Differences only").check();
  await texts("tbody th").toEqual(["lora.rank"]);

  await tab("samples");
  await texts(".prose").toEqual(["low 2", "high 2"]);
  write("a/metrics.jsonl", [table(3)]);
  await texts(".prose").toEqual(["low 3", "high 3"]);
  await page.getByLabel("Previous table").click();
  await page.getByRole("button", { name: "total" }).click();
  await texts(".prose").toEqual(["high 2", "low 2"]);
});

test("trees, reliability diagrams and equity curves show their files' figures", async () => {
  const { url, write } = await served();
  const results = await searchLines(["first", "second"]);
  const metrics = calibrationMetrics([
    { correct: true, confidence: 0.9 },
    { correct: false, confidence: 0.3 },
  ]);
  write("trees.jsonl", results);
  write("a/reliability-after.json", [{ format: "whorl-reliability", version: 1, ...metrics }]);
  write("a/backtest.json", [backtest()]);
  write("broken/backtest.json", "{");
  const { page, texts, tab } = await opened(url);
  await page.getByLabel("Next prompt").click();
  await texts(".prompt .prose").toEqual(["second"]);
  const paint = (selector) =>
    page.locator(selector).evaluateAll((all) =>
      all.map((one) => [
        one.title,
        one.textContent,
        getComputedStyle(one)
          .backgroundColor.match(/[\d.]+/g)
          .map(Number),
      ]),
    );
  const entropies = results[1].nodes.flatMap((node) => node.entropies);
  const tokens = await paint(".token");
  expect(tokens).toHaveLength(entropies.length);
  for (const [title, , [, , , opacity = 1]] of tokens)
    expect(opacity).toBeCloseTo(Number(/entropy (\S+)/.exec(title)[1]) / Math.max(...entropies), 1);
  const signed = (await paint(".advantage")).filter(([, text]) => Math.abs(Number(text)) > 0.1);
  expect(new Set(signed.map(([, text, [red, green]]) => `${text[0]}${green > red ? "green" : "red"}`))).toEqual(
    new Set(["+green", "-red"]),
  );

  await tab("reliability");
  await texts(".bin title").toEqual(["1 answer: 30% sure, 0% right", "1 answer: 90% sure, 100% right"]);
  await texts("dd").toEqual(["0.200", "0.500", "0.600", "0.050"]);
  write("a/reliability-before.json", [{ format: "whorl-reliability", version: 1, ...metrics }]);
  const tops = () => page.locator(".diagrams > *").evaluateAll((cards) => cards.map(({ offsetTop }) => offsetTop));
  await eventually(tops).toHaveLength(2);
  expect(new Set(await tops()).size, "before and after are side by side").toBe(1);

  await tab("equity");
  await page.getByRole("button", { name: "broken" }).click();
  await texts(".empty p").toEqual([expect.stringContaining("broken/backtest.json cannot be shown")]);
  await page.locator(".sidebar li button").first().click();
  await texts("dd").toEqual(["-10%", "3"]);
  await eventually(() => inkOf(page.getByLabel("Equity"), blue)).toBeGreaterThan(0.5);
});

// Without the policy too, so that it is the page that is tested and not only its second defence.
test.each([false, true])(
  "models' and users' text stays text, and fits a narrow window (bypassCSP: %s)",
  async (bypassCSP) => {
    const { url, write } = await served();
    const script = "<script>window.ran = 1</script><img src=x onerror=window.ran=1>";
    const name = "<script>window.ran=1<script><img src=x onerror=window.ran=1>#&%";
    write(`${name}/metrics.jsonl`, [
      start({ config: { [script]: script } }),
      train(1, { [script]: 1 }),
      { type: "warning", message: script },
      { type: "table", name: script, steps: 1, columns: [script], rows: [[script]] },
    ]);
    const words = Object.fromEntries(Array.from({ length: 10 }, (_, digit) => [1000 + digit, script]));
    write(`${name}/trees.jsonl`, await searchLines([script], words));
    const { page, texts, tab } = await opened(url, {
      bypassCSP,
      viewport: { width: 390, height: 800 },
      colorScheme: "dark",
    });
    await texts(".sidebar .name").toEqual([name]);
    const places = {
      curves: [".chart h3", ".warning"],
      configs: ["tbody th", "td"],
      samples: ["th", "td", ".pager-label"],
      trees: [".prompt", ".token"],
    };
    for (const [view, selectors] of Object.entries(places)) {
      await tab(view);
      for (const selector of selectors) await texts(selector).toContainEqual(expect.stringContaining(script));
      expect(await page.locator("body :is(script, img[onerror])").count()).toBe(0);
      expect(await page.evaluate("[window.ran, document.documentElement.scrollWidth]"), view).toEqual([undefined, 390]);
    }
  },
);

test("the page asks for the token, and keeps it out of its address", async () => {
  const { url, write } = await served({ token: "dummy" });
  write("a/metrics.jsonl", [train(1, { loss: 1 })]);
  const { page, texts } = await opened(url);
  for (const token of ["wrong", "dummy"]) {
    await page.getByLabel("Token").fill(token);
    await page.keyboard.press("Enter");
    if (token === "wrong") await texts("form p").toEqual([expect.stringContaining("That was not it")]);
  }
  await texts(".chart h3").toEqual(["train/loss"]);
  expect(page.url()).not.toContain("dummy");
});
