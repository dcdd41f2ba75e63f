// The brain viewer. Its only state is the menu and the search box. Everything else is derived from
// them, so it stays consistent when the browser restores the form.
(async () => {
  const getElement = (id) => document.getElementById(id);
  const data = JSON.parse(getElement("brain-data").textContent);
  const [menu, search] = [getElement("map"), getElement("region")];
  const MAX_MATCHES = 6;
  const COLOUR_RAMP = [[247, 244, 238], [254, 217, 142], [254, 153, 41], [204, 76, 2], [102, 37, 6]];
  const DIRECTION_COLOURS = { // as in the figures
    "higher connectivity": [200, 55, 45],
    "lower connectivity": [33, 102, 172],
    "higher and lower connectivity": [204, 121, 167],
    "lower autocorrelation": [230, 159, 0],
    "higher autocorrelation": [86, 180, 233],
    "no single connection differs": [0, 158, 115],
    "not significant": COLOUR_RAMP[0],
  };

  // Inverts `_pack_integers` in brain.py.
  async function unpackIntegers(text, columns, Type) {
    const values = new Type(await inflate(text).arrayBuffer());
    for (let index = columns; index < values.length; index++) values[index] += values[index - columns];
    return values;
  }

  function computeCentre(points) {
    return [0, 1, 2].map((axis) => {
      let [low, high] = [Infinity, -Infinity];
      for (let index = axis; index < points.length; index += 3) {
        low = Math.min(low, points[index]);
        high = Math.max(high, points[index]);
      }
      return (low + high) / 2;
    });
  }

  async function makeViews() {
    const unpackMillimetres = async (text) => new Float32Array(await unpackIntegers(text, 3, Int16Array)).map((value) => value / data.unitsPerMm);
    const [points, outline] = [await unpackMillimetres(data.points), await unpackMillimetres(data.outline)];
    const triangles = await unpackIntegers(data.triangles, 3, Uint16Array);
    const getHemisphere = (array, side) => array.subarray((side * array.length) / 2, ((side + 1) * array.length) / 2);
    const [left, right] = [0, 1].map((side) => ({ points, triangles: getHemisphere(triangles, side), centre: computeCentre(getHemisphere(points, side)) }));
    const quarterTurn = Math.PI / 2;
    return [
      new View("Left lateral", left, -quarterTurn, 0, 150),
      new View("Left medial", left, quarterTurn, 0, 150),
      new View("Right lateral", right, quarterTurn, 0, 150),
      new View("Right medial", right, -quarterTurn, 0, 150),
      new View("From above", { points, triangles, centre: computeCentre(points) }, 0, quarterTurn, 205),
      new View("Subcortex and cerebellum", { points: outline, centre: computeCentre(outline) }, 0, quarterTurn, 190),
    ];
  }

  function getSelectedMap() {
    const [atlas, model, layer] = menu.value.split("/");
    const map = data.maps[`${atlas}/${model}`];
    const { note } = map.layers[layer]; // a level that is not tested has one
    const untested = note && { significant: map.significant.map(() => false), descriptions: map.descriptions.map(() => note) };
    return { atlas: data.atlases[atlas], map: { ...map, ...untested }, layer: map.layers[layer], layerName: layer };
  }

  const getFullName = ({ names, labels }, index) => (names[index] === labels[index] ? names[index] : `${names[index]} (${labels[index]})`);

  // Returns region indices, sorted by rank. A region's full name matches only that region.
  function findMatches({ atlas, layer }) {
    const indices = [...atlas.keys.keys()];
    const exactMatches = indices.filter((index) => getFullName(atlas, index) === search.value);
    const matches = exactMatches.length ? exactMatches : findBestMatches(indices.map((index) => [atlas.names[index], atlas.labels[index], atlas.networks[index]]), search.value);
    return search.value.trim() ? matches.sort((a, b) => layer.ranks[a] - layer.ranks[b]) : [];
  }

  function interpolateColour(fraction) {
    const position = Math.max(0, Math.min(fraction, 0.999)) * (COLOUR_RAMP.length - 1);
    const [low, high] = COLOUR_RAMP.slice(Math.floor(position));
    return low.map((value, channel) => value + (high[channel] - value) * (position % 1));
  }

  function createSwatch(background, className = "") {
    const swatch = createElement("i", { className });
    swatch.style.background = background;
    return swatch;
  }

  // The scale starts at zero, so that a flat map looks flat.
  function computeColours({ map, layer, layerName }) {
    const createLegendEntry = (swatch, text) => createElement("span", {}, swatch, text);
    if (layerName === "direction") {
      const names = map.directions.map((name, index) => name || (map.significant[index] ? "no single connection differs" : "not significant"));
      const directions = Object.entries(DIRECTION_COLOURS).filter(([name]) => names.includes(name));
      return [names.map((name) => DIRECTION_COLOURS[name]), directions.map(([name, colour]) => createLegendEntry(createSwatch(`rgb(${colour})`), name))];
    }
    const maxValue = Math.max(...layer.values, layerName === "effect" ? 0.2 : 1e-12);
    const bar = createSwatch(`linear-gradient(to right, ${COLOUR_RAMP.map((colour) => `rgb(${colour})`)})`, "bar");
    const legend = [createElement("span", {}, layerName === "effect" ? "≤ 0" : "0", bar, String(Number(maxValue.toPrecision(2))))];
    if (map.significant.includes(true)) legend.push(createLegendEntry(createSwatch("none", "outlined"), "significant"));
    return [layer.values.map((value) => interpolateColour(value / maxValue)), [...legend, createLegendEntry(createSwatch("#c8c8c8"), "in no region")]];
  }

  function describeRegion({ atlas, map, layer, layerName }, index) {
    if (!(index >= 0)) return [search.value.trim() ? "No region of this atlas has that name." : "No region is chosen."];
    const rank = `Rank ${layer.ranks[index]} of ${atlas.keys.length} by ${layer.title.replace("direction", "effect size")}`;
    const sentences = [layerName.startsWith("evidence") ? `${rank}, at ${layer.values[index]}.` : `${rank}.`, map.descriptions[index]];
    const locationParts = [atlas.networks[index] && `${atlas.networks[index]} network`, atlas.centres[index] && `MNI ${atlas.centres[index].join(", ").replaceAll("-", "−")}`];
    return [createElement("b", {}, getFullName(atlas, index)), ["", ...locationParts.filter(Boolean)].join("; "), createElement("br"), sentences.join(" ")];
  }

  function draw(staleViews = views, hovered = -1) {
    const state = getSelectedMap();
    const matches = findMatches(state);
    const [colours, legend] = computeColours(state);
    for (const view of staleViews) view.draw(state.atlas, colours, state.map.significant, matches[0]);
    getElement("legend").replaceChildren(createElement("b", {}, state.layer.legend), ...legend);
    getElement("readout").replaceChildren(...describeRegion(state, hovered >= 0 ? hovered : matches[0]));
    return matches;
  }

  function update() {
    const { atlas } = getSelectedMap();
    const matches = draw();
    const buttons = matches.slice(0, matches.length > 1 ? MAX_MATCHES : 0).map((index, matchIndex) =>
      createElement("button", { type: "button", ariaPressed: matchIndex === 0, onclick: () => selectRegion(index, true) }, getFullName(atlas, index)));
    getElement("matches").replaceChildren(...buttons, matches.length > MAX_MATCHES ? `and ${matches.length - MAX_MATCHES} more` : "");
    views.at(-1).canvas.nextSibling.textContent = atlas.deep.length ? views.at(-1).title : "This atlas has no deep regions";
  }

  function selectRegion(region, movesFocus = false) {
    search.value = region >= 0 ? getFullName(getSelectedMap().atlas, region) : "";
    update();
    if (movesFocus) getElement("readout").focus({ preventScroll: true });
  }

  function attachView(view) {
    const { canvas } = view;
    const rotate = (deltaX, deltaY) => {
      view.rotateTo(view.yaw - deltaX, view.pitch + deltaY);
      draw([view]);
    };
    let [previousEvent, isDragged] = [null, false];
    canvas.onpointerdown = (event) => {
      [previousEvent, isDragged] = [event, false];
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointerup = canvas.onpointercancel = () => (previousEvent = null);
    canvas.onpointermove = (event) => {
      if (!previousEvent) return draw([], view.pickRegion(event));
      const [deltaX, deltaY] = [event.clientX - previousEvent.clientX, event.clientY - previousEvent.clientY];
      if (!isDragged && Math.hypot(deltaX, deltaY) < 6) return; // a tap moves by a few pixels
      [previousEvent, isDragged] = [event, true];
      rotate(deltaX / 100, deltaY / 100);
    };
    canvas.onpointerleave = () => draw([]);
    canvas.onclick = (event) => isDragged || selectRegion(view.pickRegion(event));
    canvas.onkeydown = (event) => {
      const step = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
      if (!step) return;
      event.preventDefault();
      rotate(...step.map((sign) => (sign * Math.PI) / 12));
    };
    Object.assign(canvas, { tabIndex: 0, role: "img", ariaLabel: `${view.title} view of the brain. Arrow keys turn it.` });
    getElement("views").append(createElement("figure", {}, canvas, createElement("figcaption", {}, view.title)));
  }

  function linkTableCells() {
    for (const cell of document.querySelectorAll("[data-region]")) {
      const [atlas, model, key, layer] = cell.dataset.region.split("/");
      const onclick = () => {
        history.pushState(null, "", "#brain"); // so that Back returns to the table
        menu.value = `${atlas}/${model}/${layer}`;
        selectRegion(data.atlases[atlas].keys.indexOf(Number(key)), true);
        getElement("brain").scrollIntoView();
      };
      cell.prepend(createElement("button", { type: "button", title: "Show in the brain", onclick }, cell.firstChild));
    }
  }

  const views = await makeViews();
  for (const atlas of Object.values(data.atlases)) atlas.regions = await unpackIntegers(atlas.regions, 1, Int16Array);
  views.forEach(attachView);
  linkTableCells();
  getElement("readout").tabIndex = -1;
  menu.onchange = search.oninput = update;
  getElement("reset").onclick = () => {
    for (const view of views) view.rotateTo(...view.initialAngles);
    update();
  };
  addEventListener("pageshow", () => setTimeout(update)); // by then, the browser has restored the form
  update();
  getElement("brain").hidden = false;
})();
