// One scene on the canvas, and how it looks at a position in the animation.

import { outlineArea } from "./areas.mjs";
import { onPress, svg } from "./dom.mjs";
import { counted } from "./figures.mjs";
import { magnitudeColour, magnitudeShare } from "./magnitudes.mjs";
import { drawBox, drawEdge, drawOutline, valueRow } from "./shapes.mjs";

/** @import { Figures } from "./figures.mjs" */
/** @import { Area, Box, Figure, Scene } from "./scene.mjs" */
/** @import { Beat, Timeline } from "./timeline.mjs" */

/**
 * @typedef {object} DrawingActions
 * @property {(box: number) => void} click
 * @property {(box: number) => void} press
 * @property {(area: Area) => void} reveal
 * @property {((id: string) => void) | null} close
 */

const MOST_PULSES = 40;

/**
 * @param {Element | undefined} node
 * @param {string} text
 */
function writeIfChanged(node, text) {
  if (node && node.textContent !== text) node.textContent = text;
}

/**
 * @param {SVGElement} node
 * @param {"value" | "gradient"} name
 * @param {Figure | undefined} figure
 */
function exposeFigure(node, name, figure) {
  if (!figure?.exact) delete node.dataset[name];
  else if (node.dataset[name] !== figure.exact) node.dataset[name] = figure.exact;
}

/** @param {number} norm */
function edgeWidth(norm) {
  if (norm <= 0) return norm ? 3.5 : 1.5;
  return 1.2 + 3.3 * magnitudeShare(norm);
}

export class Drawing {
  /** Of all the boxes, this one is a stop for Tab. */
  offered = 0;
  /** @type {(number | undefined)[]} What each edge is painted for. */
  #norms = [];
  /** @type {Map<object, unknown[]>} What each box and edge was last painted from. */
  #painted = new Map();
  /** @type {number | undefined} The box with the ring. */
  #current;

  /**
   * @param {SVGGElement} world
   * @param {Scene} scene
   * @param {Timeline} timeline
   * @param {Figures} figures
   * @param {DrawingActions} actions
   */
  constructor(world, scene, timeline, figures, actions) {
    this.scene = scene;
    this.timeline = timeline;
    this.figures = figures;
    world.replaceChildren();
    const [frames, edges, titles, boxes, labels, pulses] = Array.from({ length: 6 }, () => svg(world, "g"));
    this.pulses = pulses;
    this.clocks = scene.outlines.map((_, index) => this.#addOutline(frames, titles, index, actions));
    this.edges = scene.edges.map((edge) => drawEdge(edges, labels, edge, scene));
    this.boxes = scene.boxes.map((box, index) => {
      const drawn = drawBox(boxes, box);
      drawn.group.onclick = () => actions.click(index);
      onPress(drawn.group, () => actions.press(index));
      drawn.group.onfocus = () => {
        this.offer(index);
        if (drawn.group.matches(":focus-visible")) actions.reveal(box);
      };
      return drawn;
    });
    this.offer(scene.focus);
  }

  /**
   * @param {SVGGElement} frames
   * @param {SVGGElement} titles
   * @param {number} index
   * @param {DrawingActions} actions
   */
  #addOutline(frames, titles, index, { close, reveal }) {
    const outline = this.scene.outlines[index];
    const area = outlineArea(outline);
    if (!area) return undefined;
    const canClose = close !== null && outline.kind !== "iteration";
    const { label, clock } = drawOutline(frames, titles, outline, area, canClose);
    if (canClose) {
      Object.assign(label, { role: "button", tabIndex: 0, ariaLabel: `Close ${outline.title}` });
      label.onclick = () => close(outline.id);
      onPress(label, () => close(outline.id));
      label.onfocus = () => {
        const { x, y, width, height } = label.getBBox();
        if (label.matches(":focus-visible")) reveal({ x: x + width / 2, y: y + height / 2, width, height });
      };
    }
    return clock;
  }

  /** @param {number} index */
  offer(index) {
    this.boxes[this.offered]?.group.setAttribute("tabindex", "-1");
    this.offered = index;
    this.boxes[index]?.group.setAttribute("tabindex", "0");
  }

  focus(index = this.offered) {
    this.boxes[index]?.group.focus({ preventScroll: true });
  }

  /**
   * @param {string} name
   * @param {(box: Box, index: number) => boolean} test
   */
  mark(name, test) {
    this.boxes.forEach(({ group }, index) => group.classList.toggle(name, test(this.scene.boxes[index], index)));
  }

  /**
   * Only what has changed is touched, so that a large graph plays smoothly.
   * @param {number} position
   * @param {number | undefined} current the box to ring
   */
  paint(position, current) {
    const { timeline } = this;
    const moments = this.boxes.map((_, index) => timeline.moment(index, position));
    moments.forEach((moment, index) => this.#paintBox(index, position, moment));
    this.scene.edges.forEach((edge, index) => this.#paintEdge(index, position, moments[edge.consumer]));
    if (this.#current !== undefined) this.boxes[this.#current].group.classList.remove("current");
    if (current !== undefined) this.boxes[current].group.classList.add("current");
    this.#current = current;
    for (const index of timeline.steps.keys()) {
      const { unit, first } = timeline.loop(index);
      const number = counted(first + timeline.step(index, position) + 1);
      writeIfChanged(this.clocks[index], unit === "step" ? ` · t = ${number}` : ` · ${unit} ${number}`);
    }
    this.pulses.replaceChildren();
  }

  /**
   * Whether a box or an edge needs painting. Asking the DOM would take a fifth of a frame.
   * @param {object} drawn
   * @param {unknown[]} facts all that its look depends on
   */
  #hasChanged(drawn, facts) {
    const before = this.#painted.get(drawn);
    if (before && facts.every((fact, at) => fact === before[at])) return false;
    this.#painted.set(drawn, facts);
    return true;
  }

  /**
   * @param {number} index
   * @param {number} position
   * @param {number} moment
   */
  #paintBox(index, position, moment) {
    const { timeline, figures } = this;
    const drawn = this.boxes[index];
    const isBuilt = timeline.boxBuilt[index] <= position;
    const run = timeline.lastRun(index, position);
    if (!this.#hasChanged(drawn, [isBuilt, run, moment])) return;
    drawn.group.classList.toggle("unbuilt", !isBuilt);
    drawn.group.classList.toggle("reached", run !== undefined);

    const value = isBuilt ? figures.value(index, moment) : undefined;
    writeIfChanged(drawn.value, valueRow(this.scene.boxes[index], value));
    exposeFigure(drawn.group, "value", value);
    // A gradient is never shown beside the value of another time step.
    const gradient = run?.moment === moment ? figures.arrived(run) : undefined;
    writeIfChanged(drawn.gradient, gradient ? `grad ${gradient.text}` : "");
    exposeFigure(drawn.group, "gradient", gradient);
  }

  /**
   * @param {number} index
   * @param {number} position
   * @param {number} moment of the box that sends along it
   */
  #paintEdge(index, position, moment) {
    const { group, block, gradient } = this.edges[index];
    const flow = this.timeline.flow(index, position);
    const isBuilt = this.timeline.edgeBuilt[index] <= position;
    if (!this.#hasChanged(group, [isBuilt, flow, moment])) return;
    for (const part of [group, block]) part?.classList.toggle("unbuilt", !isBuilt);
    // What a recurrent edge brings to this time step was sent in a later one.
    const isCurrent = flow && (flow.beat.moment === moment || this.scene.edges[index].recurrent);
    const figure = isCurrent ? this.figures.crossed(flow) : undefined;
    writeIfChanged(gradient, figure?.text ?? "");
    exposeFigure(group, "gradient", figure);

    const norm = flow?.norm;
    if (norm === this.#norms[index]) return;
    this.#norms[index] = norm;
    group.style.setProperty("--colour", norm === undefined ? "" : magnitudeColour(norm));
    group.style.setProperty("--width", norm === undefined ? "" : `${edgeWidth(norm)}px`);
    group.classList.toggle("crossed", norm !== undefined);
    group.classList.toggle("zero", norm === 0);
    group.classList.toggle("broken", norm !== undefined && norm < 0);
  }

  /**
   * Dots that travel along a beat's edges: values into its box, or gradients out of it.
   * @param {Beat} beat
   * @param {number} share of the beat that has passed
   */
  pulse({ flows, isForward }, share) {
    this.pulses.replaceChildren();
    const eased = share * share * (3 - 2 * share);
    for (const { edge, norm } of flows.slice(0, MOST_PULSES)) {
      const { line } = this.edges[edge];
      const { x, y } = line.getPointAtLength(line.getTotalLength() * (isForward ? eased : 1 - eased));
      const fill = isForward ? "var(--ink)" : magnitudeColour(norm);
      svg(this.pulses, "circle", { cx: x, cy: y, r: isForward ? 5 : 7, class: "pulse" }).style.fill = fill;
    }
  }
}
