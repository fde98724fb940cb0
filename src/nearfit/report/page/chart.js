// A chart in SVG. Places run from 0 to STEPS across its plotting area, left to right and bottom to top.

const STEPS = 1e6;
const LETTER = 7; // pixels: a generous width for a character of a label

function add(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

const widest = (ticks) => LETTER * Math.max(0, ...ticks.map(([, label]) => label.length));

/** Every tick, or every second or third, so that neighbours are `room` pixels apart. */
function thinned(ticks, pixels, room) {
  const gaps = ticks.slice(1).map(([place], k) => ((place - ticks[k][0]) / STEPS) * pixels);
  const stride = Math.ceil(room / Math.min(room, ...gaps));
  return ticks.filter((_, k) => k % stride === 0);
}

class Chart {
  /** Replaces the content of `box`. `axes`, if given, holds a title and ticks for `x` and for `y`. */
  constructor(box, axes) {
    const [width, height] = [box.clientWidth, box.clientHeight];
    const [left, top, right, bottom] = axes ? [widest(axes.y.ticks) + 28, 8, 10, 42] : [0, 6, 0, 4];
    this.left = left;
    this.width = Math.max(width - left - right, 1);
    this.height = Math.max(height - top - bottom, 1);
    this.view = { x: [0, STEPS], y: [0, STEPS] };
    box.replaceChildren();
    const svg = add(box, "svg", { viewBox: `0 0 ${width} ${height}` });
    const frame = add(svg, "g", { transform: `translate(${left} ${top})` });
    if (axes) this.drawAxes(frame, axes);
    this.area = add(frame, "svg", { width: this.width, height: this.height }); // which clips what it holds
    this.box = box;
  }

  drawAxes(frame, { x, y }) {
    for (const [place, label] of thinned(x.ticks, this.width, widest(x.ticks) + 6)) {
      add(frame, "path", { class: "grid", d: `M${this.x(place)} 0v${this.height}` });
      add(frame, "text", { x: this.x(place), y: this.height + 16, "text-anchor": "middle" }, label);
    }
    for (const [place, label] of thinned(y.ticks, this.height, 16)) {
      add(frame, "path", { class: "grid", d: `M0 ${this.y(place)}h${this.width}` });
      add(frame, "text", { x: -6, y: this.y(place) + 4, "text-anchor": "end" }, label);
    }
    const title = { class: "title", "text-anchor": "middle" };
    add(frame, "text", { ...title, x: this.width / 2, y: this.height + 35 }, x.title);
    add(frame, "text", { ...title, transform: `translate(${12 - this.left} ${this.height / 2}) rotate(-90)` }, y.title);
  }

  x(place) {
    const [low, high] = this.view.x;
    return +(((place - low) / (high - low)) * this.width).toFixed(2);
  }

  y(place) {
    const [low, high] = this.view.y;
    return +(((high - place) / (high - low)) * this.height).toFixed(2);
  }

  /** Of some places along x, the index of the one nearest to a pointer. */
  nearest(places, event) {
    const pixel = event.clientX - this.box.getBoundingClientRect().left - this.left;
    const distances = places.map((place) => Math.abs(this.x(place) - pixel));
    return distances.indexOf(Math.min(...distances));
  }

  layer(kind = "") {
    return add(this.area, "g", { class: kind });
  }

  /** Passes over missing values. */
  line(layer, kind, xs, ys) {
    const points = xs.flatMap((x, k) => (ys[k] === null ? [] : `${this.x(x)} ${this.y(ys[k])}`));
    if (points.length) add(layer, "path", { class: kind, d: `M${points.join("L")}` });
  }

  between(layer, kind, xs, lower, upper) {
    this.line(layer, kind, [...xs, ...[...xs].reverse()], [...lower, ...[...upper].reverse()]);
  }

  /** Many [x, y, radius] as one element, which is quick enough to follow a pointer. */
  discs(layer, kind, discs) {
    const outline = ([x, y, radius]) => {
      const r = +radius.toFixed(3);
      return `M${this.x(x)} ${this.y(y)}m${-r} 0a${r} ${r} 0 0 0 ${2 * r} 0a${r} ${r} 0 0 0 ${-2 * r} 0`;
    };
    add(layer, "path", { class: kind, d: discs.map(outline).join("") });
  }

  dot(layer, kind, x, y, r) {
    if (y !== null) add(layer, "circle", { class: kind, cx: this.x(x), cy: this.y(y), r });
  }
}

