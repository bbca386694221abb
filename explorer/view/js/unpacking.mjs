// Reads what `reporters/packing.py` has put into a saved page.

/** @import { Animation } from "./scene.mjs" */
/** @typedef {number | { length: number, columns: Record<string, [present: number, cells: Packed]> }} Packed */

const BASE85 = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;.=>?@^_`{|}~";

/** @param {string} text five digits for every four bytes, and fewer for the last */
function fromBase85(text) {
  const digits = new Uint8Array(128);
  for (let digit = 0; digit < BASE85.length; digit++) digits[BASE85.charCodeAt(digit)] = digit;
  const groups = Math.ceil(text.length / 5);
  const padded = text.padEnd(5 * groups, "~");
  const words = new DataView(new ArrayBuffer(4 * groups));
  for (let group = 0; group < groups; group++) {
    let word = 0;
    for (let at = 5 * group; at < 5 * group + 5; at++) word = 85 * word + digits[padded.charCodeAt(at)];
    words.setUint32(4 * group, word);
  }
  return new Uint8Array(words.buffer, 0, text.length - groups);
}

/** @param {Element} element holds a gzip file */
function inflatedText(element) {
  const bytes = fromBase85(element.textContent ?? "");
  return new Response(new Response(bytes).body?.pipeThrough(new DecompressionStream("gzip"))).text();
}

/**
 * @param {Packed} packed the number of a part, or a list of records as its columns
 * @param {any[]} parts
 * @returns {any}
 */
function unpackedPart(packed, parts) {
  if (typeof packed === "number") return parts[packed];
  /** @type {Record<string, unknown>[]} */
  const rows = Array.from({ length: packed.length }, () => ({}));
  for (const [name, [present, column]] of Object.entries(packed.columns)) {
    const cells = unpackedPart(column, parts);
    rows.filter((_, at) => parts[present][at] === "1").forEach((row, at) => (row[name] = cells[at]));
  }
  return rows;
}

/** @param {Animation} animation whose rising columns hold differences */
function addUpColumns(animation) {
  for (const { ran, flow_beat } of [animation, animation.forward]) {
    for (const column of [ran, flow_beat]) {
      for (let at = 1; at < column.length; at++) column[at] += column[at - 1];
    }
  }
}

/** The views, the Time tab's sheets and the figures. */
export async function unpackedData() {
  const element = /** @type {HTMLScriptElement} */ (document.getElementById("data"));
  if (element.type === "application/json") return JSON.parse(element.text);
  const { parts, tensors, ...data } = JSON.parse(await inflatedText(element));
  const figures = unpackedPart(tensors, parts);
  const animations = new Set();
  for (const { scene } of data.views) {
    for (const name of Object.keys(scene)) scene[name] = unpackedPart(scene[name], parts);
    for (const { card } of scene.boxes) {
      card.figures &&= Object.fromEntries(card.figures.map((/** @type {[string, number]} */ [key, at]) => [key, figures[at]]));
    }
    animations.add(scene.animation);
  }
  animations.forEach(addUpColumns);
  return data;
}

/** @type {Promise<void> | undefined} */
let plotlyUnpacked;

/** Runs Plotly's script, once. The page's policy allows an inline script, and no `eval` or `blob:`. */
export function unpackPlotly() {
  const element = document.getElementById("plotly");
  if (!element) return undefined;
  plotlyUnpacked ??= inflatedText(element).then((text) => {
    document.head.append(Object.assign(document.createElement("script"), { text }));
  });
  return plotlyUnpacked;
}
