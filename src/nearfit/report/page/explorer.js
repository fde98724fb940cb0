// The slider, the query and their three charts. Every number comes from the scenes, and all text goes in as text.

const part = (id) => document.getElementById(id);
const scenes = JSON.parse(part("scenes").textContent);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const spaced = (low, high, count) => Array.from({ length: count }, (_, k) => low + ((high - low) * k) / (count - 1));
const FAINTEST = 0.005; // of the largest weight

let scene, step, query; // what is shown: a scene, and indices into its steps and its queries
let fitChart, errorChart, layers;

function say(id, text) {
  part(id).textContent = text ?? "";
  part(id).hidden = !text;
}

const queryPlaces = () => scene.queries.places.map((place) => scene.grid[place]);

/** Reads the kernel's table at a distance in bandwidths. */
function kernelAt(distance) {
  const { heights, end } = scene.kernel;
  const at = ((distance || 0) / end) * (heights.length - 1);
  const k = Math.floor(at);
  return k < heights.length - 1 ? heights[k] + (at - k) * (heights[k + 1] - heights[k]) : 0;
}

/** The query's window: where it is, its local fit, and the weights of the rows, of which the largest is 1. */
function currentWindow() {
  const { windows, curve } = scene.steps[step];
  const [x, y] = [scene.grid, curve].map((places) => places[scene.queries.places[query]]);
  if (!windows) return { x, y };
  const byKernel = !windows.unweighted.includes(query);
  const kernel = (place) => (byKernel ? kernelAt(Math.abs(place - x) / windows.bandwidths[query]) : 0);
  const weights = scene.dots.x.map((place, row) => kernel(place) * (windows.factors?.[row] ?? 1));
  const largest = (scene.dots.all && Math.max(...weights)) || 1; // a sample may lack the nearest row
  const rows = weights.map((weight, row) => [row, weight / largest]).filter(([, weight]) => weight > FAINTEST);
  return { x, y, kernel, rows, ends: windows.ends[query], line: windows.lines[query] };
}

function drawWindow(chart, layer, { kernel, rows, ends, line }, room) {
  const along = spaced(...ends, 81);
  const [floor, ceiling] = chart.view.y;
  const heights = along.map((place) => floor + (kernel(place) * (ceiling - floor)) / 5);
  chart.between(layer, "kernel", along, along.map(() => floor), heights);
  const radius = clamp(room / Math.sqrt(rows.length), 1.8, 6);
  const discs = rows.map(([row, weight]) => [scene.dots.x[row], scene.dots.y[row], radius * Math.sqrt(weight)]);
  chart.discs(layer, "weights", discs);
  chart.line(layer, "local", spaced(...ends, line.length), line);
}

function drawCloseUp(shown) {
  const chart = new Chart(part("window-chart"));
  const padded = (places) => {
    const [low, high] = [Math.min(...places), Math.max(...places)];
    return [low - (high - low) / 12 - 1, high + (high - low) / 12 + 1];
  };
  const heights = [...shown.rows.map(([row]) => scene.dots.y[row]), ...shown.line];
  chart.view = {
    x: padded([...shown.ends, ...shown.rows.map(([row]) => scene.dots.x[row])]),
    y: padded([shown.y, ...heights.map((height) => clamp(height, 0, STEPS))]),
  };
  const layer = chart.layer();
  drawWindow(chart, layer, shown, 45);
  chart.dot(layer, "query", shown.x, shown.y, 4.5);
}

function showQuery(index) {
  query = clamp(index, 0, scene.queries.names.length - 1);
  const { windows, values } = scene.steps[step];
  const shown = currentWindow();
  const where = `${scene.predictor} = ${scene.queries.names[query]}`;
  const bounds = step === scene.own && scene.band?.texts.map((texts) => texts[query]);
  const reading = `At ${where} the fit is ${values[query]}${bounds ? `, with a band from ${bounds.join(" to ")}` : ""}.`;
  say("reading", reading);
  part("fit-chart").setAttribute("aria-valuenow", query);
  part("fit-chart").setAttribute("aria-valuetext", reading);
  layers.window.replaceChildren();
  layers.query.replaceChildren();
  fitChart.dot(layers.query, "query", shown.x, shown.y, 4.5);
  if (!windows) return;
  drawWindow(fitChart, layers.window, shown, fitChart.width / 9);
  drawCloseUp(shown);
  const flagged = scene.flags.filter(([bit]) => windows.flags[query] & bit).map(([, meaning]) => meaning);
  const remarks = [
    `The window at ${where}, close up. Its bandwidth is ${windows.described[query]}.`,
    scene.interpolated && "The curve is interpolated, so it may pass beside the local fit.",
    flagged.length > 0 && `This point is ${flagged.join(", and ")}.`,
  ];
  say("window-note", remarks.filter(Boolean).join(" "));
}

function showErrors() {
  const { errors, own } = scene;
  const setting = (index) => `${errors.parameter} ${errors.settings[index]}`;
  const verdict = [step === own && "this fit", errors.verdicts[step]].filter(Boolean).join(" · ");
  say("setting", setting(step));
  say("curve-key", setting(step));
  say("own-key", step !== own && `this fit, ${setting(own)}`);
  part("verdict").textContent = verdict;
  part("slider").value = step;
  part("slider").setAttribute("aria-valuetext", `${setting(step)}, ${verdict}`);
  part("reset").setAttribute("aria-disabled", step === own);
  layers.cursor.replaceChildren();
  errorChart.line(layers.cursor, "cursor", [errors.along[step], errors.along[step]], [0, STEPS]);
  for (const name of ["training", "validation"]) {
    say(name, errors[name].texts[step] ?? "not scored");
    errorChart.dot(layers.cursor, "marker", errors.along[step], errors[name].places[step], 3.5);
  }
}

function showStep(index) {
  step = index;
  const { band, grid, own, steps } = scene;
  layers.curve.replaceChildren();
  // The band belongs to the fit itself, and would mislead around any other curve.
  say("band-key", step === own && band?.label);
  if (step !== own) fitChart.line(layers.curve, "own", grid, steps[own].curve);
  else if (band) fitChart.between(layers.curve, "band", grid, ...band.bounds);
  const { curve } = steps[step];
  const travel = curve.reduce((sum, place, k) => sum + Math.abs(place - (curve[k - 1] ?? place)), 0);
  fitChart.line(layers.curve, travel > 6 * STEPS ? "curve fine" : "curve", grid, curve);
  if (scene.errors) showErrors();
  showQuery(query);
}

function drawErrors() {
  const { along, best, validation } = scene.errors;
  errorChart = new Chart(part("error-chart"), scene.errors);
  const layer = errorChart.layer();
  const own = along[scene.own];
  errorChart.line(layer, "own", [own, own], [0, STEPS]);
  const isLeft = own < STEPS / 2;
  const label = { x: errorChart.x(own) + (isLeft ? 6 : -6), y: 12, "text-anchor": isLeft ? "start" : "end" };
  add(layer, "text", label, "this fit");
  for (const name of ["training", "validation"]) errorChart.line(layer, name, along, scene.errors[name].places);
  errorChart.dot(layer, "best", along[best], validation.places[best], 6);
  layers.cursor = errorChart.layer();
}

/** Draws everything at the present size. */
function draw() {
  fitChart = new Chart(part("fit-chart"), scene);
  const [{ x, y }, dots] = [scene.dots, fitChart.layer()];
  const radius = clamp(fitChart.width / 12 / Math.sqrt(x.length), 1.1, 3);
  x.forEach((place, row) => fitChart.dot(dots, "dots", place, y[row], radius));
  layers = { curve: fitChart.layer(), window: fitChart.layer("window"), query: fitChart.layer() };
  if (scene.errors) drawErrors();
  showStep(step);
}

function showScene(index) {
  scene = scenes[index];
  const { errors, dots, queries } = scene;
  [step, query] = [scene.own, Math.floor(queries.names.length / 2)];
  part("controls").hidden = part("error-panel").hidden = !errors;
  part("window-panel").hidden = !scene.kernel;
  part("side").hidden = !errors && !scene.kernel;
  part("fit-chart").setAttribute("aria-valuemax", queries.names.length - 1);
  say("rows-key", dots.x.length > 0 && dots.label);
  say("curve-key", "fit");
  say("own-key", "");
  if (errors) {
    part("slider").max = scene.steps.length - 1;
    say("left-end", `← ${errors.ends[0]}`);
    say("right-end", `${errors.ends[1]} →`);
    say("method", `Validation is by ${errors.method}. The ring marks its choice.`);
  }
  draw();
}

function listen() {
  part("group").addEventListener("change", (event) => showScene(event.target.selectedIndex));
  part("slider").addEventListener("input", (event) => showStep(event.target.valueAsNumber));
  part("reset").addEventListener("click", () => showStep(scene.own));
  part("error-chart").addEventListener("click", (event) => showStep(errorChart.nearest(scene.errors.along, event)));
  for (const kind of ["pointerdown", "pointermove"]) {
    part("fit-chart").addEventListener(kind, (event) => {
      const index = fitChart.nearest(queryPlaces(), event);
      if (index !== query) showQuery(index);
    });
  }
  part("fit-chart").addEventListener("keydown", (event) => {
    const moves = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, PageDown: -10, PageUp: 10 };
    const move = { ...moves, Home: -Infinity, End: Infinity }[event.key];
    if (!move || event.altKey || event.metaKey) return;
    event.preventDefault();
    showQuery(query + move);
  });
  new ResizeObserver(draw).observe(part("fit-chart"));
}

if (scenes.length) {
  part("explorer").hidden = false;
  part("groups").hidden = !scenes[0].by;
  say("by", scenes[0].by);
  part("group").append(...scenes.map(({ group }) => new Option(group)));
  showScene(0);
  listen();
}
