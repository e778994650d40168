// Drawing Plotly figures. The library is large, so it is loaded only when a plot is first shown.

import { waitForRetry } from "./connection.js";
import { findElement } from "./dom.js";

/** @typedef {{data: unknown[], layout: object}} Figure */

/** @type {Promise<any> | null} */
let plotlyPromise = null;
/** @type {Set<HTMLElement>} */
const plotElements = new Set();

async function loadPlotly() {
  for (let failureCount = 1; ; failureCount++) {
    const isLoaded = await new Promise((resolve) => {
      const handlers = { onload: () => resolve(true), onerror: () => resolve(false) };
      document.head.append(Object.assign(document.createElement("script"), { src: "app/plotly.js", ...handlers }));
    });
    if (isLoaded) return Reflect.get(window, "Plotly");
    await waitForRetry(failureCount, false);
  }
}

/**
 * Draw each figure in the element whose id is its key, if that is still on the page.
 * @param {Record<string, Figure>} figures
 */
export async function drawFigures(figures) {
  for (const [id, { data, layout }] of Object.entries(figures)) {
    const plotly = await (plotlyPromise ??= loadPlotly());
    for (const element of plotElements) {
      if (!element.isConnected && plotElements.delete(element)) plotly.purge(element);
    }
    const element = findElement(`#${id}`);
    if (!element) continue;
    plotElements.add(element);
    const font = { color: getComputedStyle(element).color, family: "system-ui, sans-serif", size: 13 };
    // A short plot has nothing to tap, and must not catch a finger that scrolls the page.
    const options = { displayModeBar: false, responsive: true, staticPlot: element.matches(".short") };
    await plotly.react(element, data, { ...layout, font }, options);
  }
}
