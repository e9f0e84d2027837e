"use strict";

const LEGIBLE = 12; // screen pixels: a smaller detection is drawn as a ring, so that it is seen
const CROWD = 1000; // with more rings than this in view, small ones hide less of the ground
const STYLE = { color: "#ffd60a", weight: 2, fillOpacity: 0.12 };

const element = (id) => document.getElementById(id);
const number = (value, digits = 0) => value.toLocaleString("en", { maximumFractionDigits: digits });
const scene = JSON.parse(element("scene").textContent);
const detections = scene.detections; // best first

// The map's unit is a pixel's width. A pixel of a scene in degrees is taller than it is wide.
const [pixelHeight, pixelWidth] = scene.pixelMetres ?? [1, 1];
const onMap = ([column, row]) => L.latLng((-row * pixelHeight) / pixelWidth, column);
const whole = L.latLngBounds(onMap([0, 0]), onMap([scene.width, scene.height]));
const map = L.map("map", {
  crs: { ...L.CRS.Simple, distance: (a, b) => L.CRS.Simple.distance(a, b) * pixelWidth },
  renderer: L.canvas({ tolerance: 4 }),
  minZoom: -20,
  maxZoom: 5,
  zoomSnap: 0,
  maxBounds: whole.pad(1),
}).fitBounds(whole);
map.setMinZoom(map.getZoom() - 1);
map.attributionControl.setPrefix("Leaflet");
if (scene.pixelMetres) L.control.scale({ imperial: false, position: "bottomright" }).addTo(map);
const credit = "Contains modified Copernicus Sentinel data";
const backdrop = L.imageOverlay(scene.backdrop, whole, { pane: "tilePane", attribution: credit });
backdrop.addTo(map).on("load", draw);

const popup = L.popup({ offset: [0, -LEGIBLE / 2] }); // clear of what it points at
let threshold = scene.threshold;
let count = 0; // of detections that reach the threshold
let chosen = -1;

detections.forEach((detection, rank) => {
  const open = (event) => {
    L.DomEvent.stop(event);
    describe(rank);
  };
  detection.outline = L.polygon(detection.rings.map((ring) => ring.map(onMap)), STYLE);
  detection.ring = L.circleMarker(onMap(detection.at), STYLE).on("click", open);
  detection.bounds = detection.outline.on("click", open).getBounds();
  detection.size = Math.max(
    detection.bounds.getEast() - detection.bounds.getWest(),
    detection.bounds.getNorth() - detection.bounds.getSouth(),
  );
});

function describe(rank) {
  chosen = rank;
  const { score, area, at, place } = detections[rank];
  const rows = { Rank: number(rank + 1), Score: score.toFixed(3) };
  if (place) {
    rows.Area = area < 1e6 ? `${number(area)} m²` : `${number(area / 1e6, 2)} km²`;
    [rows.Longitude, rows.Latitude] = place.map((degrees) => degrees.toFixed(5));
  } else {
    [rows.Column, rows.Row] = at.map((pixel) => number(Math.floor(pixel)));
  }
  const cells = Object.entries(rows).map(([name, value]) => `<span>${name}</span><b>${value}</b>`);
  popup.setLatLng(onMap(at)).setContent(cells.join("")).openOn(map);
}

// Only what is near the view is on the map, which keeps thousands of detections quick.
function draw() {
  const magnification = 2 ** map.getZoom();
  const near = map.getBounds().pad(0.1);
  const wanted = detections.map(({ bounds }, rank) => rank < count && near.intersects(bounds));
  const radius = wanted.filter(Boolean).length > CROWD ? 2 : LEGIBLE / 2 + 1;
  detections.forEach((detection, rank) => {
    const shape = detection.size * magnification < LEGIBLE ? detection.ring : detection.outline;
    const shown = wanted[rank] ? shape : undefined;
    if (shown === detection.ring && shown.getRadius() !== radius) shown.setRadius(radius);
    if (shown === detection.shown) return;
    detection.shown?.remove();
    detection.shown = shown?.addTo(map);
  });
  const magnified = magnification * scene.width > 2 * backdrop.getElement().naturalWidth;
  element("map").classList.toggle("magnified", magnified);
}

function setThreshold(value) {
  threshold = value;
  count = detections.filter(({ score }) => score >= threshold).length;
  element("slider").value = threshold;
  element("threshold").value = threshold.toFixed(3);
  element("count").value = count === 1 ? "1 detection" : `${number(count)} detections`;
  element("reset").disabled = threshold === scene.threshold;
  element("previous").disabled = element("next").disabled = !count;
  if (chosen >= count) {
    popup.close();
    chosen = -1;
  }
  draw();
}

function visit(rank) {
  map.fitBounds(detections[rank].bounds.pad(0.5), { maxZoom: 2, animate: false });
  describe(rank);
}

// Below the lowest score that the page holds, a count would be too low.
const lowest = Math.min(threshold, detections.at(-1)?.score ?? threshold);
element("slider").min = Math.floor(lowest * 1000) / 1000;
element("slider").oninput = (event) => setThreshold(event.target.valueAsNumber);
element("reset").onclick = () => setThreshold(scene.threshold);
element("next").onclick = () => visit((chosen + 1) % count);
element("previous").onclick = () => visit((chosen < 1 ? count : chosen) - 1);
element("visible").onchange = (event) => element("map").classList.toggle("bare", !event.target.checked);
map.on("moveend", draw);
setThreshold(threshold);
